# @package _global_
defaults:
  - /tuned/acrobot/qrc
