# A household's savings against a Markov income, for three degrees of patience.
problem: {name: savings, wealths: 150, incomes: 100, discount: [0.9, 0.95, 0.98]}
