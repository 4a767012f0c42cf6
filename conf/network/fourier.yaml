name: fourier
order: 3
low: null   # bounds of the observations; null uses the environment's
high: null
