# The four rooms, solved with an option to each hallway, and that policy executed.
problem: four_rooms
sweep: {planner: [optimal, options, prioritised_sweeping]}
episodes: 1000
