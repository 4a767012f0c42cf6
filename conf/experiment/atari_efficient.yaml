# @package _global_
# Few frames and few updates, for a machine without a GPU. Multi-step returns and a short warm-up are from van Hasselt
# et al. 2019. Their noisy layers and distributional head are left out, because they are too slow on a CPU.
defaults:
  - override /algo: dqn
  - override /env: atari

steps: 600_000
num_envs: 16
env:
  protocol: noop
network:
  hidden: [256]
algo:
  n_step: 5
  prioritized: true
  dueling: true
  lr: 2.5e-4
  replay_capacity: 200_000
  warmup_steps: 4000
  target_every: 2000
  epsilon_end: 0.01
  epsilon_steps: 50_000
optimizer:
  eps: 1.5e-4
eval:
  every: 100_000
