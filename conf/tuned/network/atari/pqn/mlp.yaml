# @package _global_
defaults:
  - /tuned/network/atari/pqn/nature
