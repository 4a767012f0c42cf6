# An alias of gtd2.
defaults:
  - gtd2
