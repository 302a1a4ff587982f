import shutil

import numpy as np
import pytest

import jaxmdp as jm
from jaxmdp.experiment import ConfigError, open_run, run

TINY = {"problem": "forest", "time_limit": 10, "steps": 2560, "episodes": 0, "exact": False}
CLONING = {"name": "behavioural_cloning", "hidden": [8]}


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
def test_a_run_keeps_its_own_copy_of_its_expert_and_its_demonstrations(tmp_path):
    shown = jm.imitation.Demonstrations([[0, 1, 2]], [[1, 0, 1]])
    jm.formats.save_demonstrations("shown.csv", shown, jm.problems.forest())
    run(TINY | {"learner": CLONING | {"demonstrations": "shown.csv"}}, "first")
    (tmp_path / "shown.csv").unlink()
    expert = {"name": "run", "folder": "first", "greedy": True}
    run(TINY | {"learner": CLONING | {"expert": expert, "name": "dagger", "expert_share": 0}}, "second")
    shutil.rmtree("first")
    second = open_run("second")
    assert second.learner().expert.tree.mode(np.arange(3)).tolist() == [1, 0, 1]
    assert second.policy().mode(0) == 1
    assert run("second/config.yaml", "second").finished


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"expert": "os.system"}, "learner.expert.name: 'os.system' is not known"),
        ({"expert": {"name": "run", "folder": "absent"}}, "there is no folder 'absent'"),
        ({"expert": {"name": "run", "folder": "."}}, "not a run folder"),
        ({"demonstrations": "absent.csv"}, "learner.demonstrations: there is no file"),
    ],
)
def test_mistakes_name_their_place(settings, message):
    with pytest.raises(ConfigError, match=message):
        run(TINY | {"learner": CLONING | settings}, "out")
