# @package _global_
# Nonlinear gradient TD with and without its Hessian term, on one MDP, with the spiral model and with an MLP.
defaults:
  - parts/study
  - override /algo: tdc
  - override /env: spiral

steps: 5000
hydra:
  sweeper:
    params:
      network: spiral,mlp
      algo: gtd2,tdc
      algo.hessian: true,false
      seed: range(5)
  launcher:
    report_metric: error/rmspbe
