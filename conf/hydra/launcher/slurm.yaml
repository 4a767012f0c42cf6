# One Slurm task for each job batch. Add your cluster's options: hydra.launcher.partition=NAME hydra.launcher.gpus_per_node=1
defaults:
  - parts/batches   # first, because submitit's schema accepts no new keys
  - submitit_slurm

_target_: hydra_plugins.deepvfa_plugins.ClusterLauncher
timeout_min: 1440
cpus_per_task: 1
signal_delay_s: 120    # a task is warned this long before its time limit, saves, and is requeued ...
max_num_timeout: 100   # ... this many times at most
