# @package _global_
# Mnih et al. 2015, with the settings of DQN Zoo's dqn/run_atari.py.
defaults:
  - override /algo: dqn
  - override /env: atari
  - override /optimizer: rmsprop

steps: 50_000_000
env:
  protocol: noop
algo:
  loss: huber
  lr: 2.5e-4
  max_grad_norm: null
  warmup_steps: 50_000
  target_every: 10_000
  epsilon_end: 0.1
  epsilon_steps: 1_000_000
optimizer:
  centered: true
  decay: 0.95
  eps: 9.765625e-6   # 0.01 / 32^2, for a loss that is a mean over the batch
  eps_in_root: true
eval:
  epsilon: 0.05
