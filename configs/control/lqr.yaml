# The linear-quadratic regulator of a double integrator that is pushed about.
env: {name: LinearSystem-v0, noise: 0.01}
planner: lqr
