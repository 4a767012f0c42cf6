defaults:
  - parts/common@_here_
  - _self_

name: td_lambda
rule: td_lambda
lam: 0.8
