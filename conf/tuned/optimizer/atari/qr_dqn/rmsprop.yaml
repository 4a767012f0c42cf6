# @package _global_
defaults:
  - /tuned/optimizer/atari/qr_dqn/adam
