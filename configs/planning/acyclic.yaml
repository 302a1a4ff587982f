# A decision tree, in one backward pass.
problem: investment
planner: acyclic
