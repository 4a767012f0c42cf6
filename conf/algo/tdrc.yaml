defaults:
  - parts/common@_here_
  - parts/one_step@_here_
  - parts/secondary@_here_
  - _self_

name: tdrc
rule: gradient_td
variant: tdc
kappa: 1.0
