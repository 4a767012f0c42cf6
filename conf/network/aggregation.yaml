name: aggregation
cells: 10   # per dimension
tilings: 1
low: null   # bounds of the observations; null uses the environment's
high: null
