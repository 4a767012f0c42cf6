# @package _global_
defaults:
  - /tuned/parts/atari_replay
  - _self_

algo:
  target_every: 1000
  max_grad_norm: 10.0
