# The exact value of Tiger at every belief, for three horizons.
problem: tiger
planner: incremental_pruning
sweep: {planner.horizon: [1, 3, 10]}
episodes: 1000
