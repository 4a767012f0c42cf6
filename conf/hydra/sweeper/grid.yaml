_target_: hydra_plugins.deepvfa_plugins.GridSweeper
max_batch_size: null
params: null
