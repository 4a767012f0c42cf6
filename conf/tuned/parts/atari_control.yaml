# @package _global_
algo:
  epsilon_end: 0.01
  epsilon_steps: 1_000_000
