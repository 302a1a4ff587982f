# Three quick approximations on Tiger. Their values are estimates; the returns say what their policies earn.
problem: tiger
sweep: {planner: [qmdp, fast_informed_bound, augmented_mdp]}
episodes: 1000
