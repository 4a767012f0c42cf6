defaults:
  - parts/common@_here_
  - parts/one_step@_here_
  - _self_

name: residual_gradient
rule: residual_gradient
double_sampling: true    # false uses one outcome twice, which minimizes the TD error instead
