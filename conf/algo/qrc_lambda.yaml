defaults:
  - parts/common@_here_
  - parts/control@_here_
  - parts/secondary@_here_
  - _self_

name: qrc_lambda
rule: qrc_lambda
lam: 0.8
kappa: 1.0
