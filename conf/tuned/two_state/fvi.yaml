# @package _global_
algo:
  expected: true
