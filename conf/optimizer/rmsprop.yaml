name: rmsprop
decay: 0.99
eps: 1e-8
eps_in_root: false   # false is as in torch.optim, and true as in Mnih et al. 2015
centered: false
