"""Reports from a running solve."""

import functools

import jax
import numpy as np
import pytest

import jaxmdp as jm
from jaxmdp.solvers import watching

GARNET = jm.problems.garnet(0, 60, 3, 2, discount=0.95)


def with_ends(sense="max"):
    rng = np.random.default_rng(0)
    moves, chances = rng.integers(60, size=(60, 3, 3)), rng.dirichlet(np.ones(3), (60, 3))
    costs = rng.random((60, 3)) + 2
    rewards = costs if sense == "min" else -costs
    return jm.MDP.from_successors(moves, chances, rewards, 1, terminal=np.arange(60) < 2, sense=sense)


@pytest.fixture(autouse=True)
def _every_step(monkeypatch):
    monkeypatch.setattr(watching, "_WORK_BETWEEN", 1)
    monkeypatch.setattr(watching, "_LEAST_WORK", 0)


def test_each_report_has_the_bound_of_the_trace(capsys):
    reports = []
    solution = jm.solve(GARNET, "value_iteration", progress=reports.append)
    traced = jm.solve(GARNET, "value_iteration", trace=512)
    np.testing.assert_array_equal(solution.value, traced.value)
    assert [x.iterations for x in reports] == list(range(1, solution.iterations + 1))
    np.testing.assert_allclose([x.error_bound for x in reports], traced.trace[1 : len(reports) + 1])
    assert reports[0].value.dtype == np.float64
    jm.solve(GARNET, "value_iteration", progress=True)
    assert (
        f"iteration {solution.iterations}, error bound {solution.error_bound:.2g}" in capsys.readouterr().err
    )


def test_an_error_in_the_listener_stops_the_solve():
    def refuse(report):
        heard.append(report)
        raise OSError("full")

    heard = []
    with pytest.raises(OSError, match="full"):
        jm.solve(GARNET, "value_iteration", progress=refuse)
    assert len(heard) == 1
    with pytest.raises(ValueError, match="progress is 'yes'"):
        jm.solve(GARNET, progress="yes")


@pytest.mark.slow
@pytest.mark.parametrize(
    "solve",
    [
        functools.partial(jm.solve, with_ends("min"), "value_iteration"),
        functools.partial(jm.solve_average, GARNET, "value_iteration"),
        functools.partial(jm.solve_soft, with_ends(), 0.5),
    ],
    ids=["total cost", "average", "soft total"],
)
def test_a_solve_goes_on_from_a_report(solve):
    reports = []
    whole = solve(progress=reports.append)
    assert [x.iterations for x in reports] == list(range(1, whole.iterations + 1))
    late = reports[2 * len(reports) // 3]
    rest = solve(initial_value=late.value)
    answers = [x.gain if hasattr(x, "gain") else x.value for x in (whole, rest)]
    assert abs(answers[0] - answers[1]).max() <= whole.error_bound + rest.error_bound
    assert rest.iterations <= 0.6 * whole.iterations


@pytest.mark.slow
@pytest.mark.parametrize("on_accelerator", [False, True])
def test_each_member_of_a_batch_reports(on_accelerator, request):
    if on_accelerator:
        request.getfixturevalue("accelerator_schedule")
    last = {}
    model = GARNET.replace(discount=[[0.5, 0.7], [0.8, 0.9]])
    solution = jm.solve(model, "value_iteration", progress=lambda x: last.update({x.member: x}))
    for member, value in enumerate(solution.value.reshape(4, -1)):
        assert np.ptp(last[member].value - value) < 1e-5
    assert jax.jit(functools.partial(jm.solve, method="value_iteration", progress=True))(GARNET).converged
