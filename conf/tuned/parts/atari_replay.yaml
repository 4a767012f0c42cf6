# @package _global_
defaults:
  - atari_control
  - _self_

algo:
  batch_size: 32
  replay_capacity: 1_000_000
  warmup_steps: 80_000
  update_every: 4
