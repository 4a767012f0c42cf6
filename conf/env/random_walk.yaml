# @package _global_
defaults:
  - override /optimizer: sgd
  - override /network: linear

env:
  name: random_walk
  states: 5
  longest_jump: 1
  left_reward: 0.0
  policy_right: 0.5  # any other value is off-policy
  features: tabular  # or inverted, dependent

steps: 30_000
num_envs: 1
log_every: 250
algo:
  gamma: 1.0
  lr: 0.03
