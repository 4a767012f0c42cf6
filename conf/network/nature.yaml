name: nature
hidden: [512]    # the linear layers after the three convolutions
layer_norm: false
precision: auto  # bfloat16 where the hardware has it; or float32, bfloat16
