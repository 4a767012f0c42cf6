defaults:
  - parts/least_squares
  - _self_

name: lsmc
rule: lsmc
