# A custom prediction rule: rule(backup, theta, **params) -> Directions. See docs/extending.md.
defaults:
  - parts/common@_here_
  - parts/one_step@_here_
  - _self_

name: custom
rule: custom
_target_: ???
params: {}   # scalars, which can differ between vectorized runs: +algo.params.limit=1,2
