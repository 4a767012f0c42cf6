# @package _global_
# Velocities are 20 times smaller than positions.
network:
  normalize: true
