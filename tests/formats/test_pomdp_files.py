from pathlib import Path

import numpy as np
import pytest

import jaxmdp as jm
from jaxmdp.formats import cassandra
from tests.formats.cases import assert_same
from tests.formats.test_solve_file import FOREST, run, solved
from tests.pomdp.cases import arrays, random_pomdp

SAMPLES = Path(__file__).parent / "samples"

MODELS = {
    "tiger": jm.pomdp.tiger,
    "costs": lambda: random_pomdp(0, kind="costs").replace(observation_labels=[(1, 2), "reset"]),
    "rocks": lambda: jm.pomdp.rock_sample(2, 1),
    "float32": lambda: jm.POMDP.from_dense(*(x.astype(np.float32) for x in arrays(0)[:3]), 0.5),
}


@pytest.mark.parametrize("suffix", [".POMDP", ".npz"])
@pytest.mark.parametrize("name", MODELS)
def test_a_round_trip(tmp_path, name, suffix):
    pomdp, path = MODELS[name](), tmp_path / f"m{suffix}"
    jm.save(path, pomdp)
    loaded = jm.load(path)
    assert_same(loaded.mdp, pomdp.mdp)
    np.testing.assert_array_equal(loaded.emissions, pomdp.emissions)
    assert loaded.observation_labels == pomdp.observation_labels


def test_an_archive_of_version_2_opens():
    batch = jm.load(SAMPLES / "tigers_v2.npz", discount=0.5)
    assert (batch.emissions[:, 0, 0, 0].tolist(), batch.discount) == ([0.6, 0.85], 0.5)


def test_rewards_are_averaged_over_the_observations(tmp_path, monkeypatch):
    monkeypatch.setattr(cassandra, "_LOOKUPS_AT_ONCE", 8)
    P, emissions, _, _ = arrays(0, observations=4)
    R = np.random.default_rng(0).normal(size=(2, 3, 3, 4))

    def words(array):
        return " ".join(map(repr, array.ravel().tolist()))

    text = "discount: 0.9 states: 3 actions: 2 observations: 4\n"
    for a in range(2):
        text += f"T: {a}\n{words(P[:, a])}\nO: {a}\n{words(emissions[a])}\n"
        text += "".join(f"R: {a} : {s}\n{words(R[a, s])}\n" for s in range(3))
    (tmp_path / "m.pomdp").write_text(text + "R: * : * : 1 : 2 7")
    R[:, :, 1, 2] = 7
    expected = np.einsum("san,ano,asno->sa", P, emissions, R)
    np.testing.assert_allclose(jm.load(tmp_path / "m.pomdp").mdp.reward, expected)


def test_the_reward_tensor_is_never_built(tmp_path):
    text = "discount: 0.5 states: 30000 actions: 1 observations: 4 T:* identity O:* uniform R:*:*:*:3 8"
    (tmp_path / "m.pomdp").write_text(text)
    assert (jm.load(tmp_path / "m.pomdp").mdp.reward == 2).all()


def test_what_cannot_be_held_is_refused(tmp_path):
    with pytest.raises(jm.ModelError, match="cannot hold a POMDP"):
        jm.save(tmp_path / "m.csv", jm.pomdp.tiger())
    with pytest.raises(jm.ModelError, match="cannot hold a batch"):
        jm.save(tmp_path / "m.pomdp", jm.pomdp.tiger(accuracy=[0.6, 0.7]))
    with np.load(SAMPLES / "tigers_v2.npz") as archive:
        np.savez(tmp_path / "m.npz", **{**archive, "emissions": 2 * archive["emissions"]})
    with pytest.raises(jm.ModelError, match="sum to 2"):
        jm.load(tmp_path / "m.npz")


def test_the_command(tmp_path):
    jm.save(path := tmp_path / "tiger.pomdp", jm.pomdp.tiger(discount=0.75))
    found = solved(path)
    assert found["lower_bound"] <= 1.933439 <= found["upper_bound"] <= found["lower_bound"] + 1e-3
    assert (found["action"], found["converged"]) == ("listen", True)
    assert solved(SAMPLES / "tigers_v2.npz", "--member", 1, "--horizon", 2)["value"] == pytest.approx(
        -1.95, abs=1e-3
    )
    assert run(path, "--time-limit", 1e-9).stdout.endswith("stopped at the time limit\n")
    assert run(path, "--csv").stdout.startswith("action,lower_bound,upper_bound\nlisten,1.93")
    assert "--average cannot be used with a POMDP" in run(path, "--average").stderr
    assert "time_limit is -1.0" in run(path, "--time-limit", -1).stderr
    assert "--time-limit is for a POMDP" in run(FOREST, "--time-limit", 1).stderr


def test_a_keyword_without_its_colon_is_not_taken_for_names(tmp_path):
    path = tmp_path / "slip.pomdp"
    path.write_text(
        "discount: 0.9\nstates: a b\nvalues cost\nactions: 1\nobservations: 1\nT: * uniform\nO: * uniform"
    )
    with pytest.raises(jm.ModelError, match="line 3: expected a keyword and its colon, but found 'values'"):
        jm.load(path)
