bootstrap: state         # state values; or for control the sampled, expected or greedy next action
gamma: 0.99
lr: 1e-3
lr_end_factor: 0.0       # the learning rate falls linearly to lr times this ...
lr_steps: ${steps}       # ... at this step; a factor of 1 keeps it constant
max_grad_norm: null      # clips the norm of theta's update direction
radius: null             # projects theta onto a ball of this radius after each update
expected: false          # on a finite MDP, use the exact expected update
normalize_lr: false      # on a finite MDP, divide the learning rates by the mean of |grad v(s)|^2 over the states
