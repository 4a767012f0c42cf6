# @package _global_
algo:
  lr: 0.005
  secondary_lr: 0.05
