import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxmdp as jm
from jaxmdp.envs import Box
from jaxmdp.imitation import Demonstrations, collect, max_entropy_irl
from jaxmdp.randomness import Stream
from tests.imitation import cases


def test_lists_and_padded_arrays_agree_and_padding_is_cleared():
    listed = Demonstrations([[3, 1, 2], [], [5, 6]], [[1, 0], [], [2]])
    padded = Demonstrations(
        np.array([[3, 1], [-1, -1], [5, -1]]), np.array([[1, 0], [9, 9], [2, 9]]), [2, 0, 1]
    )
    for one in (listed, padded):
        assert one.observations.tolist() == [[3, 1], [0, 0], [5, 0]]
        assert one.actions.tolist() == [[1, 0], [0, 0], [2, 0]]
        assert one.lengths.tolist() == [2, 0, 1]
    assert Demonstrations([[1.0, np.nan]], [[0.5, np.nan]], [1]).actions.tolist() == [[0.5, 0]]


@pytest.mark.parametrize(
    "build",
    [jax.jit(Demonstrations), lambda *given: Demonstrations(*(np.array(x, object) for x in given))],
    ids=["traced", "objects"],
)
def test_other_sequences_of_unequal_episodes(build):
    found = build([np.array([3]), np.array([5, 6])], [np.array([1]), np.array([2, 1])])
    assert found.observations.tolist() == [[3, 0], [5, 6]]
    assert found.actions.tolist() == [[1, 0], [2, 1]]
    assert found.lengths.tolist() == [1, 2]


@pytest.mark.parametrize(
    ("states", "actions", "options", "message"),
    [
        ([1, 2], [0, 0], {}, "list of episodes"),
        (np.zeros(3), np.zeros(3), {}, r"shape \(3,\)"),
        (np.zeros((2, 5)), np.zeros((2, 3)), {}, r"shape \(2, 5\) and the actions \(2, 3\)"),
        ([[1, 2], [1]], [[0, 0], [0, 0]], {}, "episode 1: it has 1 observations"),
        ([[1, 2]], [[0, 0]], {"lengths": [3]}, "episode 0: its length is 3"),
        ([[1, 2]], [[0, 0]], {"lengths": [1, 1]}, "lengths has shape"),
        ([[1, 2]], [[0, 0]], {"lengths": [0]}, "no steps"),
        ([[1], [2, 12]], [[0], [0, 0]], {}, "episode 1, step 1: the state is 12"),
        ([[1, -1]], [[0, -1]], {}, "episode 0, step 1: the state is -1; if that is padding, give lengths"),
        ([[1, 2.5]], [[0, 0]], {}, "episode 0, step 1: the state is 2.5"),
        ([[1, np.nan]], [[0, 0]], {}, "episode 0, step 1: the observation is not finite"),
        ([[1, 2]], [[0, -1]], {}, "episode 0, step 1: the action is -1"),
        ([[1], [2, 4]], [[0], [0, 2]], {}, "episode 1, step 1: state 4, action 2 is forbidden"),
        ([[1, 11, 0]], [[0, 0, 0]], {}, "episode 0, step 2: the episode goes on after a terminal"),
        ([[11]], [[0]], {}, "no action outside a terminal state"),
        ([[1, 2, 3]], [[0, 0, 0]], {"horizon": 2}, "episode 0: it takes 3 actions, but the horizon is 2"),
        ([[[1, 2]]], [[0]], {}, r"each observation has shape \(2,\)"),
    ],
)
def test_bad_episodes_are_refused_with_the_place(states, actions, options, message):
    with pytest.raises(ValueError, match=message):
        max_entropy_irl(cases.model(), cases.FEATURES, states, actions, **options)


@pytest.mark.parametrize(
    ("features", "options", "message"),
    [
        (cases.FEATURES.T, {}, r"needs \(12, f\)"),
        (cases.FEATURES[:, 0], {}, r"must be \[s, f\]"),
        (np.where(np.arange(3) == 2, np.inf, cases.FEATURES), {}, "state 0, feature 2: it is inf"),
        (None, {"hidden": (8,)}, "needs features"),
        (None, {"horizon": 0}, "horizon is 0"),
    ],
)
def test_bad_settings_are_refused(features, options, message):
    with pytest.raises(ValueError, match=message):
        max_entropy_irl(cases.model(), features, [[1]], [[0]], **options)


def test_continuous_actions_must_be_within_bounds():
    shown = Demonstrations([np.zeros((2, 3))], [[[0.0, 1.0], [0.0, 1.5]]])
    shown.check(Box(-1, 1, (3,)), Box(-2, 2, (2,)))
    with pytest.raises(ValueError, match=r"episode 0, step 1, coordinate 1: the action is 1\.5"):
        shown.check(Box(-1, 1, (3,)), Box(-1, 1, (2,)))


def test_every_step_is_as_likely_to_be_drawn():
    shown = Demonstrations([[0], [], [1, 2, 3]], [[0], [], [0, 0, 0]])
    places = jax.jit(lambda: shown.sample(Stream(jnp.zeros(2, jnp.uint32), 0), 8000))()
    drawn = shown.observations[tuple(map(np.asarray, places))]
    assert np.bincount(drawn) / 8000 == pytest.approx([0.25] * 4, abs=0.02)


def test_collected_episodes_follow_the_policy_and_the_model():
    env, staged = jm.envs.from_mdp(cases.model()), cases.soft_policies(horizon=3)
    shown = collect(staged, env, jax.random.key(0), 20_000)
    states, actions, valid = shown.observations, shown.actions, shown.valid
    assert set(shown.lengths.tolist()) == {1, 2, 3}
    assert not cases.TERMINAL[states[valid]].any()
    assert (cases.MOVES[states[:, :-1], actions[:, :-1], states[:, 1:]][valid[:, 1:]] > 0).all()
    for stage in (0, 2):
        counts = np.zeros(cases.MASK.shape)
        np.add.at(counts, (states[valid[:, stage], stage], actions[valid[:, stage], stage]), 1)
        often = counts.sum(1) > 1000
        assert (counts[often] / counts[often].sum(1)[:, None]) == pytest.approx(
            staged[stage][often], abs=0.05
        )
    with pytest.raises(ValueError, match="give max_steps"):
        collect(cases.SOFT, env, jax.random.key(0))


@pytest.mark.slow
def test_collecting_a_forbidden_action_is_refused():
    with pytest.raises(ValueError, match=r"episode \d+, step \d+: .* forbidden"):
        collect(lambda _: 1, jm.envs.from_mdp(cases.model(), 5), jax.random.key(0))
