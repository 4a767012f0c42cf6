# @package _global_
defaults:
  - override /optimizer: sgd
  - override /network: spiral

env:
  name: spiral

steps: 30_000
num_envs: 1
log_every: 250
algo:
  gamma: 0.9
  lr: 0.05
  lr_end_factor: 1.0
  normalize_lr: true
