# @package _global_
defaults:
  - batch
  - override /network: linear

algo:
  recursive: false   # true adds one transition at a time with the Sherman-Morrison formula, and needs a ridge
