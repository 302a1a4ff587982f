# Three ways to imitate the optimal policy. Cloning sees only the expert's own episodes.
problem: {name: four_rooms}
time_limit: 100
learner: {name: dagger, expert: optimal}
steps: 20_000
seeds: 4
sweep: {learner.name: [behavioural_cloning, dagger, smile]}
