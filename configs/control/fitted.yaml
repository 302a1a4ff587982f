# Fitted iteration on the mountain car, with local averages.
env: MountainCar-v0
sweep: {planner: [fitted_value_iteration, fitted_q_iteration]}
