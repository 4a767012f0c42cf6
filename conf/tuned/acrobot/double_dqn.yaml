# @package _global_
defaults:
  - /tuned/acrobot/dqn
