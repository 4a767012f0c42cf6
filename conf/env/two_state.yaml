# @package _global_
defaults:
  - override /optimizer: sgd
  - override /network: linear

env:
  name: two_state
  eps: 0.1           # the probability of going to the first state
  sampling: uniform  # or on_policy
  theta0: [1]

steps: 20_000
num_envs: 1
log_every: 250
algo:
  lr: 0.01
  lr_end_factor: 1.0
