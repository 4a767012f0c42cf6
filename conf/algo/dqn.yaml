defaults:
  - parts/common@_here_
  - parts/one_step@_here_
  - parts/control@_here_
  - _self_

name: dqn
rule: dqn
target_every: 500        # steps between updates of the target network; 0 disables it
target_tau: 1.0          # the fraction of the way to the online network that each update moves it; 1 is a copy
lr: 1e-3
replay_capacity: 50_000
warmup_steps: 1000
update_every: 16

double: false            # the online network selects the next action, and the target network evaluates it
dueling: false           # the last hidden layer splits into a value and an advantage stream
n_step: 1                # auto is 3, or 1 when learning from data
prioritized: false
noisy: false             # learned noise in the linear layers, in addition to epsilon-greedy exploration
head: scalar             # or c51, quantile

# Each of these belongs to one option. With that option on, null means the default in brackets.
loss: null               # head=scalar: squared or huber [squared]
atoms: null              # head=c51 or quantile [51]
v_min: null              # head=c51: the lowest atom [-100; -300 on LunarLander, -10 on Atari]
v_max: null              # head=c51: the highest atom [100; 300 on LunarLander, 10 on Atari]
priority_exponent: null  # prioritized=true [0.5]
beta_start: null         # prioritized=true: the exponent of the importance weights at step 0 [0.4]
beta_end: null           # prioritized=true: that exponent at lr_steps [1.0]
noise_scale: null        # noisy=true [0.5]
