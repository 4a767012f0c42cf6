name: mlp
hidden: [64, 64]
activation: relu     # or tanh, silu, gelu, elu
layer_norm: true
normalize: false     # true standardizes each input by its running mean and standard deviation
action_input: false  # true makes q(s, a), evaluated for each action, in place of q(s, .)
