# @package _global_
defaults:
  - override /optimizer: sgd
  - override /network: aggregation

env:
  name: random_walk
  states: 1000
  longest_jump: 100
  left_reward: -1.0
  policy_right: 0.5
  features: tabular

steps: 200_000
num_envs: 1
log_every: 2000
algo:
  gamma: 1.0
  lr: 0.005
