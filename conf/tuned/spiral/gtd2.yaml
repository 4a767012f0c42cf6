# @package _global_
algo:
  secondary_lr: 0.2
