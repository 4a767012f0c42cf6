# @package _global_
optimizer:
  eps: 3.125e-4
