# @package _global_
defaults:
  - /tuned/atari/dqn
  - _self_

algo:
  lr: 6.25e-5
  warmup_steps: 20_000
  target_every: 8000
  epsilon_end: 0.0
  epsilon_steps: 1
