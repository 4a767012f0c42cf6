# @package _global_
# For full-batch algorithms, which iterate over a whole dataset. Without `data`, it first collects `steps` transitions.
steps: 100_000
num_envs: 50
eval:
  every: 10         # iterations
algo:
  bootstrap: state
  gamma: 0.99
  iterations: 1
  ridge: 0.0        # added to the diagonal of the normal equations; 0 gives the minimum-norm solution
  features: null    # a saved policy whose last hidden layer gives the features, in place of `network`
  expected: false   # on a finite MDP, use the exact distribution of transitions in place of a sample
