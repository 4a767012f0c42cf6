# @package _global_
# Semi-gradient TD, nonlinear gradient TD and DQN, side by side.
defaults:
  - parts/study

hydra:
  sweeper:
    params:
      env: cartpole,acrobot
      algo: q_learning,greedy_gq,dqn
      seed: range(10)
