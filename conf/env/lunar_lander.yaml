defaults:
  - gymnasium
  - _self_

id: LunarLander-v3
