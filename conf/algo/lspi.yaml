defaults:
  - parts/least_squares
  - _self_

name: lspi
rule: lspi
bootstrap: greedy
iterations: 20   # at most: it stops once the policy no longer changes on the data
