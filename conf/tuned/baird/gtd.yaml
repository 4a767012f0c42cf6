# @package _global_
defaults:
  - /tuned/baird/gtd2
