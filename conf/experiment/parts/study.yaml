# @package _global_
# A sweep that needs no -m, and ends with its report.
hydra:
  mode: MULTIRUN
  launcher:
    report: true
