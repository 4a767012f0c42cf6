# @package _global_
# A small replay buffer keeps the data close to the current policy.
algo:
  lr: 1e-3
  batch_size: 32
  replay_capacity: 3000
  target_every: 250
  epsilon_end: 0.1
