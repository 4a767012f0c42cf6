# @package _global_
network:
  hidden: [1024]   # two dueling streams of 512
