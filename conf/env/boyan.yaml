# @package _global_
defaults:
  - override /optimizer: sgd
  - override /network: linear

env:
  name: boyan

steps: 20_000
num_envs: 1
log_every: 250
algo:
  gamma: 1.0
  lr: 0.05
