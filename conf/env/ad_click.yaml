# @package _global_
defaults:
  - override /optimizer: sgd
  - override /network: linear

env:
  name: ad_click
  first_ad: 0.3         # the probability of starting at the first ad
  purchase: [0.8, 0.2]  # the probability of a purchase at each ad's checkout

steps: 200_000
num_envs: 1
log_every: 2000
algo:
  gamma: 1.0
  lr: 0.005
