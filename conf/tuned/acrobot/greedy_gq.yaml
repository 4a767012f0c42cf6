# @package _global_
defaults:
  - /tuned/acrobot/qrc
  - _self_

algo:
  kappa: 0.0
