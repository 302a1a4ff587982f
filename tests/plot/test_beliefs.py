import numpy as np
import pytest

import jaxmdp as jm
from jaxmdp import plot
from jaxmdp.pomdp import solve, solve_exact, tiger


def test_the_thick_lines_are_the_value():
    ax = plot.alpha_vectors(solve_exact(tiger(), horizon=3), stage=2)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["listen", "open-left", "open-right"]
    assert ax.get_xlabel() == "chance of tiger-right"
    chance, value = ax.lines[1].get_data()
    shown = ~np.isnan(value)
    assert chance[shown].min() == pytest.approx(0.9, abs=2e-3)
    np.testing.assert_allclose(value[shown], 110 * chance[shown] - 100, atol=1e-9)


def test_the_bounds_end_at_the_solution():
    solution = solve(tiger(discount=0.5))
    upper, lower = (line.get_ydata() for line in plot.bounds(solution).lines)
    assert (lower[-1], upper[-1]) == (solution.lower_bound, solution.upper_bound)
    assert upper[0] > upper[-1]


def test_what_cannot_be_drawn():
    with pytest.raises(ValueError, match="the plot needs 2"):
        plot.alpha_vectors(solve(jm.pomdp.rock_sample(2, 1), horizon=1))
    with pytest.raises(ValueError, match="one member at a time"):
        plot.bounds(solve(tiger(discount=[0.1, 0.2])))
