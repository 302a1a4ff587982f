import numpy as np
import pytest

import jaxmdp as jm
from jaxmdp.formats import load_demonstrations, save_demonstrations
from jaxmdp.imitation import Demonstrations


def assert_same(one, other):
    for name in ("observations", "actions", "lengths"):
        np.testing.assert_array_equal(getattr(one, name), getattr(other, name))


def read(folder, text, mdp=None):
    (folder / "steps.csv").write_text(text)
    return load_demonstrations(folder / "steps.csv", mdp)


@pytest.mark.parametrize("suffix", [".npz", ".csv", ".tsv"])
def test_round_trips(tmp_path, suffix):
    generator, path = np.random.default_rng(0), tmp_path / f"steps{suffix}"
    vectors = Demonstrations(generator.normal(size=(3, 4, 11)), generator.normal(size=(3, 4, 1)), [4, 1, 2])
    for shown, mdp in (
        (vectors, None),
        (Demonstrations([[7, 4], [1]], [[0, 3], [1]]), jm.problems.four_by_three()),
    ):
        save_demonstrations(path, shown, mdp)
        assert_same(load_demonstrations(path, mdp), shown)


def test_a_table_as_a_spreadsheet_saves_it(tmp_path):
    text = "Trial runs\n\nAction;Episode;Obs[1];Obs[0];Reward;t\n"
    text += "1;b;0,5;2;9;2\n0;a;1;3;9;1\n;;;;;\n0;b;1,5;4;9;1\n;a;7;7;;2\n"
    assert_same(read(tmp_path, text), Demonstrations([[[4, 1.5], [2, 0.5]], [[3, 1]]], [[0, 1], [0]]))


def test_a_label_that_is_a_number_is_never_read_as_a_place(tmp_path):
    mdp = jm.MDP.from_table([(1, "Go", 2, 1.0, 0.0), (2, "Go", 1, 1.0, 0.0)], 0.9)
    assert read(tmp_path, "episode,state,action\n1,2,go\n1,1,0\n", mdp).observations.tolist() == [[1, 0]]
    with pytest.raises(ValueError, match="line 2: the observation is '0', which is not among"):
        read(tmp_path, "episode,state,action\n1,0,Go\n", mdp)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("episode,state\n1,2\n", "no header row"),
        ("episode,state,action\n", "no rows"),
        ("episode,state,obs,action\n1,1,1,1\n", "line 1: .* more than once"),
        ("episode,obs_0,obs_2,action\n1,1,1,1\n", "line 1: a coordinate"),
        ("episode,state,action\n1,0,\n1,0,1\n", "line 2: the action is missing"),
        ("episode,state,action\n1,0,1\n,0,1\n", "line 3: the episode is missing"),
        ("episode,state,action\n1,0,1\n1,x,1\n", "line 3: the observation is 'x'"),
        ("episode,step,state,action\n1,0,0,1\n1,2,0,1\n", "line 3: the step is repeated"),
        ("episode,step,state,action\n#N/A,0,0,1\n1,1,0,1\n2,0,0,1\n", "line 3: its episode begins here"),
    ],
)
def test_a_bad_table_is_refused_with_the_line(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, text)


def test_an_archive_of_the_users_own(tmp_path):
    np.savez(path := tmp_path / "own.npz", states=[[1, 2]], actions=[[0, 1]], rewards=[[0.0, 0.0]])
    assert_same(load_demonstrations(path), Demonstrations([[1, 2]], [[0, 1]]))
    np.savez(path, states=np.array([[1], [1, 2]], object), actions=[[0, 1]])
    with pytest.raises(ValueError, match="pickled data is never read"):
        load_demonstrations(path)
    path.write_text("episode,state,action")
    with pytest.raises(ValueError, match="damaged"):
        load_demonstrations(path)
