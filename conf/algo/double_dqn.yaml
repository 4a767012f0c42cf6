defaults:
  - dqn
  - _self_

name: double_dqn
double: true
