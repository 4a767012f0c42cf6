# @package _global_
# Every environment has traces as large as the network.
num_envs: 4
