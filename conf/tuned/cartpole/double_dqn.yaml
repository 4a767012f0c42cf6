# @package _global_
defaults:
  - /tuned/cartpole/dqn
