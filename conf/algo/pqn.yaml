defaults:
  - parts/common@_here_
  - parts/control@_here_
  - _self_

name: pqn
rule: pqn
lam: 0.65
rollout: 32      # steps of each environment per rollout
epochs: 4
minibatches: 8   # in each epoch
max_grad_norm: 10.0
