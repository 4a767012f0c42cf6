# @package _global_
# A high learning rate and slight weight decay for w. Otherwise it can overshoot, and the network's units die.
algo:
  secondary_lr: 3e-3
  kappa: 0.03
