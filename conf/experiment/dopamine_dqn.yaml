# @package _global_
# Dopamine's jax/agents/dqn/configs/dqn.gin.
defaults:
  - override /algo: dqn
  - override /env: atari

steps: 50_000_000
algo:
  lr: 6.25e-5
  max_grad_norm: null
  warmup_steps: 20_000
  target_every: 8000
  epsilon_end: 0.01
  epsilon_steps: 250_000
optimizer:
  eps: 7.5e-5   # half of Dopamine's 1.5e-4 gives the same Adam steps, because its loss is delta^2, not delta^2 / 2
eval:
  epsilon: 0.001
