# A path through a space of a billion states, of which the search visits few.
problem: drone
planner: real_time_dp
episodes: 20
