name: custom
_target_: ???   # called as target(input_shape, outputs), with any other keys here as keyword arguments
