defaults:
  - parts/common@_here_
  - parts/control@_here_
  - _self_

name: q_lambda
rule: td_lambda
lam: 0.8
