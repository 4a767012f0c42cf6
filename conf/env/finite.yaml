# @package _global_
defaults:
  - override /optimizer: sgd
  - override /network: linear

env:
  name: finite
  file: ???     # an .npz file; docs/problems.md lists its arrays
  theta0: null

steps: 100_000
num_envs: 1
log_every: 2000
algo:
  lr: 0.01
