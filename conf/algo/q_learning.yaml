defaults:
  - parts/common@_here_
  - parts/one_step@_here_
  - parts/control@_here_
  - _self_

name: q_learning
rule: semi_gradient
lr: 2e-3
