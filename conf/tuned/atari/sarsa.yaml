# @package _global_
defaults:
  - /tuned/parts/atari_control
