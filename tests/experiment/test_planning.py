"""Configs with a planner."""

import numpy as np
import pytest

import jaxmdp as jm
from jaxmdp.experiment import open_run, planning, report, run
from jaxmdp.experiment.errors import ConfigError

TIGER = {"problem": "tiger", "planner": {"name": "incremental_pruning", "horizon": 3}, "episodes": 2000}


def test_a_policy_earns_its_value_and_is_stored(tmp_path, monkeypatch):
    row = run(TIGER, tmp_path).metrics.iloc[0]
    # Listen twice; then open a door if both reports agree, and otherwise listen again.
    value = -1.95 + 0.95**2 * (0.85**2 * 10 - 0.15**2 * 100 - 2 * 0.85 * 0.15)
    assert row.lower_bound <= value + 1e-12 <= row.upper_bound + 2e-12
    assert abs(row["return"] - value) < 4 * row.return_error
    monkeypatch.setattr(planning.Call, "__call__", None)
    assert float(open_run(tmp_path).policy().value([0.5, 0.5])) == pytest.approx(value)


def test_a_sweep_resumes_and_is_reported(tmp_path):
    config = TIGER | {"sweep": {"problem.accuracy": [0.85, 1.0]}, "seeds": 2}
    whole = run(config, tmp_path).metrics
    for name in ("summary.json", "results/3.npz"):
        (tmp_path / name).unlink()
    again = run(config, tmp_path)
    assert again.metrics.drop(columns="seconds").equals(whole.drop(columns="seconds"))
    np.testing.assert_allclose(again.returns(1, 1), -1 + 0.95 * 10 - 0.95**2, rtol=1e-6)
    assert report(again).table["problem.accuracy"].tolist() == [1.0, 0.85]


@pytest.mark.slow
def test_another_policy_is_made_again(tmp_path):
    done = run({"env": "LinearSystem-v0", "planner": "lqr", "episodes": 0}, tmp_path)
    np.testing.assert_array_equal(done.policy().gain, jm.control.regulator(jm.control.LinearSystem()).gain)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"problem": "tiger"}, "a POMDP needs a planner, such as 'planner: point_based'"),
        ({"problem": "forest", "planner": "qmdp"}, "qmdp takes a POMDP, but this is an MDP"),
        ({"env": "CartPole-v1", "planner": "lqr"}, "lqr takes a system"),
        ({"problem": "tiger", "planner": "qmpd"}, "did you mean 'qmdp'"),
        (TIGER | {"steps": 5}, "steps is not for a planner"),
        (TIGER | {"learner": "ppo"}, "either a planner or a learner"),
        (TIGER | {"problem": {"name": "tiger", "accuracy": [0.8, 0.9]}}, "put it under sweep"),
        (TIGER | {"planner": {"name": "qmdp", "horizon": -1}}, "planner: .*horizon"),
        ({"problem": "forest", "learner": "ppo", "steps": 1, "observe": "belief"}, "observe is for a POMDP"),
    ],
)
def test_a_mistake_leaves_no_folder(config, message, tmp_path):
    with pytest.raises(ConfigError, match=message):
        run(config, tmp_path / "out")
    assert not (tmp_path / "out").exists()
