# Under noise, an open-loop swing-up falls back, and one that plans again at each step does not.
env: {name: PendulumSwingUp-v0, noise: 0.02}
sweep: {planner: [trajectory, receding_horizon]}
episodes: 10
