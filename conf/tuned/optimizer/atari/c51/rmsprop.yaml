# @package _global_
defaults:
  - /tuned/optimizer/atari/c51/adam
