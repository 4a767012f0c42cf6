# @package _global_
# The values of a pretrained policy at epsilon 0.1, from its data at epsilon 0.25. For td, gtd2 or tdc.
defaults:
  - override /algo: td
  - override /env: acrobot

policy: dqn_acrobot
policy_epsilon: 0.1
behaviour: dqn_acrobot
behaviour_epsilon: 0.25
steps: 7_000_000
num_envs: 128
log_every: 64_000
algo:
  gamma: 0.98
network:
  hidden: [96, 96]
  layer_norm: false
eval:
  every: 400_000
  rollouts: 10
