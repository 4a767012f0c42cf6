# @package _global_
defaults:
  - /tuned/atari/dqn
  - _self_

algo:
  lr: 2.5e-4
  target_every: 10_000
