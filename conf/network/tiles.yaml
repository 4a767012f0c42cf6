name: tiles
cells: 8    # per dimension
tilings: 8
low: null   # bounds of the observations; null uses the environment's
high: null
