# @package _global_
defaults:
  - /tuned/optimizer/atari/rainbow/adam
