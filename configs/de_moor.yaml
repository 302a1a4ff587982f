# A perishable inventory given as a step function: 14,641 states, 11 orders and 101 demands.
problem: {name: de_moor, life: 4}
sweep: {problem.expiry_cost: [7, 10]}
