# @package _global_
defaults:
  - /tuned/acrobot/gtd2
