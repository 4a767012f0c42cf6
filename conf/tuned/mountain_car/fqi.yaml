# @package _global_
algo:
  gamma: 0.98
  updates: 100
