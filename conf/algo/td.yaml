defaults:
  - parts/common@_here_
  - parts/one_step@_here_
  - _self_

name: td
rule: semi_gradient
