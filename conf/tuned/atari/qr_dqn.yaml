# @package _global_
defaults:
  - /tuned/atari/dqn
  - _self_

algo:
  atoms: 200
  lr: 5e-5
  target_every: 10_000
