# @package _global_
steps: 200_000
num_envs: 100
