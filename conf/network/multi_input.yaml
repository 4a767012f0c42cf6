defaults: [conv, _self_]  # its convolutions apply to each grid; images from 36x36 pixels get those of network=nature

name: multi_input
embedding: 64  # the number of features of each grid, and of all vectors together
