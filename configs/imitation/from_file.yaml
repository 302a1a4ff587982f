# Inverse RL from recorded episodes, which name states and actions by the model's labels.
problem:
  name: grid_world
  layout: |
    ...+
    .#.-
    S...
  slip: 0.2
  living_reward: -0.04
  discount: 0.95
time_limit: 50
learner: {name: max_entropy_irl, demonstrations: walks.csv, state_only: true}
steps: 20_000
