# @package _global_
# TD(lambda) on the 19-state random walk, early in learning, from TD(0) to Monte Carlo, which is lambda = 1.
defaults:
  - parts/study
  - override /algo: lambda_return
  - override /env: random_walk_19

steps: 3000
log_every: 100
algo:
  lr_end_factor: 1.0
hydra:
  sweeper:
    params:
      algo.lam: 0.0,0.5,0.8,0.95,1.0
      algo.lr: 0.003,0.01,0.02,0.04,0.08,0.16
      seed: range(10)
