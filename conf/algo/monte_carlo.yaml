defaults:
  - parts/common@_here_
  - _self_

name: monte_carlo
rule: monte_carlo
