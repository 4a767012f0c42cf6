# @package _global_
# Atari for a machine without a GPU: a short run that stops exploring early.
defaults:
  - override /env: atari

steps: 1_000_000
num_envs: 16
algo:
  replay_capacity: 200_000
  warmup_steps: 10_000
  epsilon_end: 0.02
  epsilon_steps: 100_000
eval:
  every: 100_000
