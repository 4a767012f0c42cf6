# @package _global_
defaults:
  - /tuned/spiral/gtd2
