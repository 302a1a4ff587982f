# Three kinds of inverse RL. Each seed collects its own 100 episodes from an expert that sometimes errs.
problem: {name: four_by_three, discount: 0.95}
time_limit: 50
learner:
  name: max_entropy_irl
  expert: {name: optimal, temperature: 0.01}
  episodes: 100
steps: 30_000
seeds: 4
sweep: {learner.name: [max_entropy_irl, max_margin_irl, inverse_q_learning]}
