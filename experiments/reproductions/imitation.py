"""Repeat the main claims about imitation and inverse RL, each over 10 seeds.

    python -m experiments.reproductions.imitation [PART ...] [--images DIR]

compounding: Ross and Bagnell (2010) show that a cloned policy that errs at rate e can lose e * T ** 2 over T
    steps, where a learner that is advised in its own states loses about e * T.
cartpole: clones a policy that PPO trained.
grid, random: the share of the gap from the uniform policy to the expert that each inverse RL method closes,
    by exact evaluation under the true reward. Add -model-free for the method that has no model.
picture: recovers a smooth reward from a soft-optimal expert, with one seed.
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import jax
import numpy as np
from matplotlib.figure import Figure

import jaxmdp as jm
from jaxmdp import imitation

SEEDS = 10
HORIZONS = np.array([8, 16, 32, 64, 128])
BENDS, DEPTH, ACTIONS = 200, 8, 4
LABELS, EPISODE = 32_768, 64

MAP = """
.......+
.......-
..##....
........
.#..-...
.#......
....##..
........
"""


def road() -> jm.MDP:
    """Each step brings a bend, some of them rare, with one right action. Any other leads into a ditch.

    There each step costs 1, one action climbs, and the others sink deeper. The expert never sees it.
    """
    size = BENDS + DEPTH
    right = np.random.default_rng(0).integers(ACTIONS, size=size)[:, None] == np.arange(ACTIONS)
    bends = np.append(np.arange(1.0, BENDS + 1) ** -2, np.zeros(DEPTH))
    bends, places, depth = bends / bends.sum(), np.eye(size), np.arange(size) - BENDS
    up = np.where(depth[:, None] > 0, places[np.arange(size) - 1], bends)
    down = places[BENDS + np.clip(depth + 1, 0, DEPTH - 1)]
    moves = np.where(right[..., None], up[:, None], down[:, None])
    return jm.MDP.from_dense(moves, 1.0 * (depth >= 0), 1.0, initial=bends, sense="min", compress=False)


def compounding(images: Path | None) -> Iterator[tuple[str, bool]]:
    mdp = road()
    env, expert = jm.envs.from_mdp(mdp, EPISODE), jm.solve(mdp.replace(discount=0.9))
    learners = {
        "Cloning": imitation.BehaviouralCloning(expert=expert, episodes=LABELS // EPISODE),
        "DAgger": imitation.DAgger(expert=expert),
        "SMILe": imitation.SMILe(expert=expert, gradient_steps=128),
    }
    ax = Figure(figsize=(6, 4), layout="constrained").subplots()
    for name, learner in learners.items():
        state = jm.train(learner, env, LABELS, SEEDS, exact=False).state
        chances = np.asarray(learner.policy(state).probabilities(np.arange(mdp.num_states)))
        values = [jm.evaluate_finite_horizon(mdp, x, int(HORIZONS[-1])).value for x in chances]
        costs = (np.mean(values, 0) @ mdp.initial)[HORIZONS[-1] - HORIZONS]
        power = np.polyfit(np.log(HORIZONS), np.log(costs), 1)[0]
        ax.loglog(HORIZONS, costs, "o-", label=f"{name}: $T^{{{power:.2f}}}$")
        figures = ", ".join(f"{x:.3g}" for x in costs)
        claim = f"{name} costs {figures} at horizons {HORIZONS.tolist()}, which grows as T ** {power:.2f}"
        yield claim, power > 1.7 if name == "Cloning" else power < 1.3
    if images:
        ax.set(xlabel="horizon $T$", ylabel="steps off the road, where the expert has none")
        ax.set_xticks(HORIZONS, map(str, HORIZONS))
        ax.set_xticks([], minor=True)
        ax.legend(frameon=False)
        ax.figure.savefig(images / "compounding.png", dpi=90)


def cartpole(_: Path | None) -> Iterator[tuple[str, bool]]:
    env, teacher, key = jm.envs.make("CartPole-v1"), jm.learners.PPO(), jax.random.key(1)
    expert = teacher.policy(jm.train(teacher, env, 150_000).state)
    pupil = imitation.BehaviouralCloning(expert=expert, episodes=10)
    cloned = pupil.policy(jm.train(pupil, env, 10_000, SEEDS).state)
    own, returns = (np.mean(jm.episode_returns(x, env, key), -1) for x in (expert, cloned))
    claim = f"PPO returns {own:.1f}, and its clones {returns.mean():.1f}, the worst {returns.min():.1f}"
    yield claim, returns.min() >= 475


def task(name: str) -> tuple[jm.MDP, np.ndarray, np.ndarray]:
    """A model, features in which its reward is linear, and those out of which a network has to make it."""
    if name == "grid":
        mdp = jm.problems.grid_world(MAP, 0.95, living_reward=-0.04, slip=0.2)
        return mdp, np.eye(mdp.num_states), np.array(mdp.state_labels)
    generator = np.random.default_rng(0)
    features = generator.normal(size=(64, 4, 8))
    mdp = jm.problems.garnet(0, 64, 4, 4, 0.95).replace(reward=features @ generator.normal(size=8))
    return mdp, features, features


def gap(mdp: jm.MDP, name: str, policies: np.ndarray) -> tuple[str, bool]:
    uniform = np.full(mdp.mask.shape, 1 / mdp.num_actions)
    own, worst = (jm.evaluate(mdp, x).value @ mdp.initial for x in (policies, uniform))
    closed = 100 * (own - worst) / (jm.solve(mdp).value @ mdp.initial - worst)
    return f"{name} closes {closed.mean():.1f}% of the gap, at worst {closed.min():.1f}%", closed.min() >= 95


def with_model(name: str, _: Path | None) -> Iterator[tuple[str, bool]]:
    mdp, features, inputs = task(name)
    env, best = jm.envs.from_mdp(mdp, 50), jm.solve(mdp)
    keys = jax.random.split(jax.random.key(0), SEEDS)
    shown = jax.vmap(lambda key: imitation.collect(best, env, key, 100))(keys)
    for method in (imitation.max_entropy_irl, imitation.max_margin_irl):
        for kind, given, hidden, cut in (
            ("linear", features, None, 50),
            ("linear, cut after 4 steps", features, None, 4),
            ("network", inputs, (32, 32), 50),
        ):
            lengths = np.minimum(shown.lengths, cut)
            found = method(mdp, given, shown.observations, shown.actions, lengths=lengths, hidden=hidden)
            yield gap(mdp, f"{method.__name__}, {kind},", found.policy)


def without_model(name: str, _: Path | None) -> Iterator[tuple[str, bool]]:
    mdp, learner = task(name)[0], imitation.InverseQLearning()
    state = jm.train(learner, jm.envs.from_mdp(mdp, 50), 10_000, SEEDS, exact=False).state
    states = np.arange(mdp.num_states)
    yield gap(mdp, "InverseQLearning", np.asarray(learner.policy(state).probabilities(states)))
    recovered = mdp.replace(reward=learner.reward(state, states), terminal_value=np.zeros(len(states)))
    yield gap(mdp, "Solving for its reward", jm.solve(recovered).policy)


def picture(images: Path | None) -> Iterator[tuple[str, bool]]:
    rows, columns = np.indices((12, 12)).reshape(2, -1)
    centres = np.argwhere(np.ones((6, 6))) * 2.2
    bumps = np.exp(-((rows[:, None] - centres[:, 0]) ** 2 + (columns[:, None] - centres[:, 1]) ** 2) / 5)
    true = np.sin(rows / 2) * np.cos(columns / 2.5)
    mdp = jm.problems.grid_world(["." * 12] * 12, 0.9, slip=0.2).replace(reward=np.tile(true[:, None], 4))
    shown = imitation.collect(jm.solve_soft(mdp, 1.0), jm.envs.from_mdp(mdp), jax.random.key(0), 2000, 10)
    found = imitation.max_entropy_irl(mdp, bumps, shown.observations, shown.actions)
    agreement = np.corrcoef(found.reward[:, 0], true)[0, 1]
    if images:
        figure = Figure(figsize=(9, 4), layout="compressed")
        jm.plot.rewards(mdp, found, ax=figure.subplots(1, 2))
        figure.savefig(images / "recovered-reward.png", dpi=90)
    yield f"The recovered reward has correlation {agreement:.3f} with the true one", agreement > 0.95


def main() -> None:
    parts = {x.__name__: x for x in (compounding, cartpole, picture)}
    for name in ("grid", "random"):
        parts |= {name: partial(with_model, name), f"{name}-model-free": partial(without_model, name)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--images", type=Path)
    given, failed = parser.parse_args(), False
    for name in given.parts:
        for claim, holds in parts[name](given.images):
            print(f"{name}: {claim}: {'holds' if holds else 'FAILS'}", flush=True)
            failed |= not holds
    sys.exit(int(failed))


if __name__ == "__main__":
    main()
