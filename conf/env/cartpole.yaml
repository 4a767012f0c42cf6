name: classic_control
id: CartPole-v1
