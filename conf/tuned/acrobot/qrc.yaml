# @package _global_
# Every reward is -1, so all values must first fall together, which the correction slows. A shorter horizon and
# more updates compensate.
algo:
  gamma: 0.98
  replay_capacity: 20_000
  batch_size: 32
  update_every: 8
