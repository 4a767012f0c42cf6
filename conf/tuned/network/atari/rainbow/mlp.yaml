# @package _global_
defaults:
  - /tuned/network/atari/rainbow/nature
