# @package _global_
optimizer:
  eps: 1.5625e-4
