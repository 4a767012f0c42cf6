# A custom control rule: the backup holds q(s, a), and the greedy value at s'.
defaults:
  - custom
  - parts/control@_here_
  - _self_

name: custom_control
