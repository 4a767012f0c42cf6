# @package _global_
# The goal is about 100 steps from the start.
steps: 360_000
algo:
  n_step: auto
  batch_size: 128
  update_every: 4
  replay_capacity: 100_000
  target_every: 2000
