# @package _global_
algo:
  lr: 0.05
  secondary_lr: 0.1
