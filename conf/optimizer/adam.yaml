name: adam
beta1: 0.9
beta2: 0.999
eps: 1e-8
