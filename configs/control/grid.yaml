# The mountain car on a grid, with the policy scored in the original.
env: MountainCar-v0
planner: {name: grid, points: 101}
