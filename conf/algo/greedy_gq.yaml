defaults:
  - parts/common@_here_
  - parts/one_step@_here_
  - parts/control@_here_
  - parts/secondary@_here_
  - _self_

name: greedy_gq
rule: gradient_td
variant: tdc
hessian: true   # false omits the Hessian term, which is zero for a linear model
secondary_lr: 1e-4
kappa: 1.0
