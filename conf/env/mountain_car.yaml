name: classic_control
id: MountainCar-v0
