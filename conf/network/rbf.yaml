name: rbf
centres: 8  # per dimension
width: 0.7  # standard deviation, in units of the distance between centers
low: null   # bounds of the observations; null uses the environment's
high: null
