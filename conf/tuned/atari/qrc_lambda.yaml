# @package _global_
defaults:
  - /tuned/parts/atari_traces
  - _self_

algo:
  epsilon_end: 0.01
  epsilon_steps: 1_000_000
