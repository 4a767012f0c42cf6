defaults:
  - parts/batch
  - _self_

name: fvi
rule: fitted
iterations: 200
solver: auto         # normal_equations for a linear model or algo.features, else sgd; or gradient_descent
updates: 200         # for gradient_descent and sgd: optimizer steps per iteration
batch_size: 256      # for sgd
lr: 1e-3
lr_end_factor: 0.0   # the learning rate falls linearly over the iterations, to lr times this
