defaults:
  - parts/common@_here_
  - parts/control@_here_
  - _self_

name: sarsa_lambda
rule: td_lambda
bootstrap: sampled
lam: 0.8
