"""Learning from demonstrations: imitation and inverse reinforcement learning."""
