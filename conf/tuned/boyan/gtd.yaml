# @package _global_
defaults:
  - /tuned/boyan/gtd2
