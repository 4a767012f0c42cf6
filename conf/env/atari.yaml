# @package _global_
defaults:
  - override /network: nature

env:
  name: atari
  game: pong
  protocol: sticky      # or noop
  frame_skip: 4
  max_frames: 108_000   # per game, not per life

steps: 10_000_000
num_envs: 64
log_every: 4096
eval:
  every: 500_000
  states: 40
algo:
  lr: 1e-4
  lr_end_factor: 1.0
