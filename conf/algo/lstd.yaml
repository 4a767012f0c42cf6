defaults:
  - parts/least_squares
  - _self_

name: lstd
rule: lstd
lam: 0.0
