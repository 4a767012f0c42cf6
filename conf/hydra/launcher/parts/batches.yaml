# @package hydra.launcher
batch_size: 0   # the maximum number of vectorized runs per process; 0 selects it by device, and 1 disables vmap
report: false   # true ends with `deepvfa report` ...
report_metric: null   # ... on this tag
