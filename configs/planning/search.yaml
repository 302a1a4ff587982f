# Planning from the present state alone, on the 4 x 3 grid.
problem: four_by_three
sweep: {planner: [{name: forward_search, depth: 30}, rollout, tree_search]}
episodes: 20
max_steps: 50
