# @package _global_
# TD against gradient TD, where TD diverges.
defaults:
  - parts/study

hydra:
  sweeper:
    params:
      env: two_state,baird,spiral
      algo: td,gtd2,tdc
      seed: range(10)
  launcher:
    report_metric: error/rmspbe
