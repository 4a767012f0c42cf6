defaults:
  - fvi
  - _self_

name: fqi
bootstrap: greedy
