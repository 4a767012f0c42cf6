defaults:
  - parts/common@_here_
  - parts/one_step@_here_
  - parts/secondary@_here_
  - _self_

name: gtd2
rule: gradient_td
variant: gtd2
hessian: true   # false omits the Hessian term, which is zero for a linear model
