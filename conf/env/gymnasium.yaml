name: gymnasium
id: ???     # a registered id, or module:Id to import the module first
kwargs: {}  # for gymnasium.make: +env.kwargs.is_slippery=false
wrappers: []  # innermost first: [{_target_: gymnasium.wrappers.TimeLimit, max_episode_steps: 100}]
subprocesses: false  # true gives each environment a process, for those that take over about a millisecond a step
action_mask: auto  # auto uses the action masks that the environment provides; false ignores them
log_info: []  # keys of info whose means are logged as info/KEY: [distance, collisions]
