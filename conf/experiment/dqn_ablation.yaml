# @package _global_
# DQN with and without replay and the target network. LayerNorm, which can replace both, is off.
defaults:
  - parts/study

steps: 300_000
network:
  layer_norm: false
eval:
  every: 20_000
hydra:
  sweeper:
    params:
      algo.replay_capacity: 0,3000
      algo.target_every: 0,250
      seed: range(10)
