# Optuna's tree-structured Parzen search, for the highest final return or the lowest final error.
defaults:
  - optuna

_target_: hydra_plugins.deepvfa_plugins.SearchSweeper
direction: maximize
n_trials: 64
n_jobs: 16   # trials that are proposed together, and so can run vectorized
sampler:
  seed: 0
