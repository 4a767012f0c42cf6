replay_capacity: 0       # 0 disables replay: the batch is then the transitions since the last update
batch_size: 64           # used with replay or data
warmup_steps: 0          # before the first update
update_every: ${num_envs} # without replay or data, a multiple of num_envs
updates: 1               # updates every update_every steps
