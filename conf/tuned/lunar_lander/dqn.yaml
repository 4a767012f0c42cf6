# @package _global_
# A long horizon makes hovering until the time limit cost more than landing.
steps: 300_000
algo:
  gamma: 0.995
  n_step: auto
  batch_size: 128
  update_every: 4
  replay_capacity: 100_000
  target_every: 1000
