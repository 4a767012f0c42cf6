name: conv
channels: [16]      # the output channels of each convolution
kernel: 3
stride: 1
hidden: [128]       # the linear layers after the convolutions
activation: relu    # or tanh, silu, gelu, elu
layer_norm: true
channel_axis: auto  # first for grids [C, H, W], last for [H, W, C]; auto infers it from the shape
