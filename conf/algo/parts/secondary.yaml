secondary_lr: ${algo.lr} # for the secondary weights w; it follows the schedule of lr
kappa: 0.0               # weight decay on w
