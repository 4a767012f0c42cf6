defaults:
  - dqn
  - _self_

name: c51
head: c51
