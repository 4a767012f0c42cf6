defaults:
  - parts/batches

_target_: hydra_plugins.deepvfa_plugins.BatchedLauncher
workers: 0   # concurrent processes; 0 is one for each core, or as many as the GPUs and their cores allow
