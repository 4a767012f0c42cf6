defaults:
  - parts/common@_here_
  - parts/one_step@_here_
  - parts/control@_here_
  - _self_

name: expected_sarsa
rule: semi_gradient
bootstrap: expected
