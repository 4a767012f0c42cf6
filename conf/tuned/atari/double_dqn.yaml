# @package _global_
defaults:
  - /tuned/atari/dqn
