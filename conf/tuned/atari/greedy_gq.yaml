# @package _global_
defaults:
  - /tuned/parts/atari_replay
  - _self_

algo:
  secondary_lr: 1e-5
