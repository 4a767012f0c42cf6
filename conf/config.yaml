# Every count and period is in environment steps, summed over the environments.
defaults:
  - _self_
  - optimizer: adam
  - network: mlp
  - algo: dqn
  - env: cartpole
  - optional tuned: ${env}/${algo}
  - optional tuned/network: ${env}/${algo}/${network}
  - optional tuned/optimizer: ${env}/${algo}/${optimizer}
  - optional hydra/sweeper/parts@hydra.sweeper: ${hydra/sweeper}
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/launcher: batched
  - override hydra/sweeper: grid

steps: 500_000
seed: 0
num_envs: 16
device: auto            # cpu, cuda, or auto: a GPU if there is one and the run has enough work
compile: auto           # auto traces or compiles a run that is long enough to amortize it; true compiles, false is eager
threads: 0              # PyTorch's CPU threads; 0 selects them by network size and batch size
log_every: 8000         # or 1,024 steps of each environment, whichever is fewer
progress: true          # false prints only warnings
divergence_limit: 1e9   # a run stops when a parameter or the mean value exceeds this in magnitude

data: null              # an .npz file of transitions to learn from, in place of the environment
init_from: null         # a saved policy whose parameters the run starts from, with a new optimizer and schedules
save_transitions: false # true writes the run's transitions to transitions.npz

resume:
  every_seconds: 600    # between resume archives, which `deepvfa resume` reads
  replay: true          # false omits replay from them (unless save_transitions=true); a resumed run refills it

# For prediction algorithms. Each is random or the path of a saved policy, which then acts epsilon-greedily.
policy: null            # the target policy; null is the diagnostic problem's, or else random
behaviour: null         # the policy that acts; null is the diagnostic problem's, or else the target policy
policy_epsilon: 0.0
behaviour_epsilon: 0.1
trust: false            # true lets a saved policy that is named here import its custom network

eval:
  every: 40_000         # 0 evaluates only at the end
  episodes: 10          # for control; 0 never evaluates
  states: 200           # for prediction: states with a Monte Carlo return to compare with; 0 never evaluates
  rollouts: 1           # from each of those states; more average out the randomness of the policy
  epsilon: 0.0
  max_steps: 27_000     # truncates an episode that the environment has not ended
  clip: false           # true logs a short video of each evaluation to TensorBoard
  picture: false        # true logs a plot of the value function, for two-dimensional observations

hydra:
  run:
    dir: runs/${now:%Y-%m-%d_%H-%M-%S}_${deepvfa.unique:}
  sweep:
    dir: runs/${now:%Y-%m-%d_%H-%M-%S}_${deepvfa.unique:}
  output_subdir: null   # each run saves its own config.yaml, and never overwrites one
  callbacks:
    protect_earlier_sweep:
      _target_: deepvfa.sweeps.callbacks.SweepDirectoryCallback
  help:
    template: |
      usage: deepvfa train [-m] [group=choice ...] [key=value ...]

      With -m, comma-separated values make a sweep. --cfg job prints the settings, and
      --hydra-help lists Hydra's own options.

      == Groups ==
      algo: ${deepvfa.choices:algo}
      env: ${deepvfa.choices:env}
      network: ${deepvfa.choices:network}
      optimizer: ${deepvfa.choices:optimizer}
      experiment: ${deepvfa.choices:experiment}

      == Settings ==
      $CONFIG
