# Bounds on RockSample from both sides, narrowed until the gap is 0.001 or the time is up.
problem: {name: rock_sample, size: 4, rocks: 4}
planner: {name: point_based, time_limit: 10}
episodes: 1000
