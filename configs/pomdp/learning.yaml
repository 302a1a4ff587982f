# PPO on the beliefs of Tiger. With observe: observations it needs a history wrapper.
problem: tiger
observe: belief
time_limit: 100
learner: ppo
steps: 200_000
