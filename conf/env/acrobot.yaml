name: classic_control
id: Acrobot-v1
