# @package _global_
# The settings of the authors' pqn_atari.yaml, but with Adam for their RAdam.
num_envs: 128
algo:
  lr: 2.5e-4
  epochs: 2
  minibatches: 32
  epsilon_end: 0.001
  epsilon_steps: 1_000_000
