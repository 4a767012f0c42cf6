# @package _global_
# Dopamine's jax/agents/rainbow/configs/rainbow.gin, which has three of Rainbow's six extensions.
defaults:
  - dopamine_dqn
  - _self_

algo:
  head: c51
  n_step: 3
  prioritized: true
  beta_start: 0.5
  beta_end: 0.5
optimizer:
  eps: 1.5e-4   # the cross-entropy loss has the same scale as Dopamine's
