# @package _global_
defaults:
  - override /optimizer: sgd
  - override /network: linear

env:
  name: random_walk
  states: 19
  longest_jump: 1
  left_reward: -1.0
  policy_right: 0.5
  features: tabular

steps: 30_000
num_envs: 1
log_every: 250
algo:
  gamma: 1.0
  lr: 0.03
