# @package _global_
steps: 300_000
algo:
  batch_size: 128
  update_every: 4
  replay_capacity: 100_000
  target_every: 250
