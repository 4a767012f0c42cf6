defaults:
  - parts/common@_here_
  - _self_

name: true_online_td
rule: true_online
lam: 0.8
