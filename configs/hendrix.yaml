# Two perishables with substitution, as an operator. With life: 3 it has 1,157,625 states, and needs 7 GiB.
problem: {name: hendrix, life: 2, mean_a: 7, mean_b: 3, max_order_a: 14, max_order_b: 6}
solver: {name: average}
