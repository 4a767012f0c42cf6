# config.yaml merges this into hydra/sweeper=optuna.
_target_: hydra_plugins.deepvfa_plugins.SearchSweeper   # continues when Slurm requeues it
direction: maximize   # a higher objective is always better
