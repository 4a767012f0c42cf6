defaults:
  - parts/common@_here_
  - parts/one_step@_here_
  - parts/control@_here_
  - _self_

name: sarsa
rule: semi_gradient
bootstrap: sampled
