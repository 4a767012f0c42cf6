defaults:
  - parts/common@_here_
  - parts/one_step@_here_
  - parts/control@_here_
  - parts/secondary@_here_
  - _self_

name: qrc
rule: qrc
kappa: 1.0
