defaults:
  - dqn
  - _self_

name: rainbow
double: true
dueling: true
n_step: 3
prioritized: true
noisy: true
head: c51
epsilon_end: 0.0   # after the warm-up, only the noisy layers explore
epsilon_steps: 1
