# @package _global_
defaults:
  - /tuned/two_state/gtd2
