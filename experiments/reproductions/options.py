"""Value iteration in the four rooms, with and without options (Sutton, Precup and Singh 1999).

    python -m experiments.reproductions.options [--image FILE]

It prints known figures beside measured ones, and exits with status 1 if one differs.
"""

from __future__ import annotations

import argparse
import functools
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import jaxmdp as jm
from jaxmdp.planning import Option, room_options, with_options

# For each goal: V*(1, 1), and the sweeps until every cell has a value without options and with them.
KNOWN = {(7, 9): (0.08380, 14, 2), (9, 9): (0.05629, 16, 4)}
CELLS_REACHED = {"before the goal was placed": [5, 13, 53, 104], "with the goal": [22, 79, 104]}


@functools.cache
def empty_rooms() -> tuple[jm.MDP, list[Option]]:
    """The rooms with no goal, and the options to their hallways."""
    cells = set(jm.problems.four_rooms().state_labels)
    layout = ["".join("." if (row, column) in cells else "#" for column in range(13)) for row in range(13)]
    mdp = jm.problems.grid_world(layout, 0.9, slip=2 / 9, reverse=1 / 9)
    return mdp, room_options(mdp)


def sweeps(mdp: jm.MDP, goal: tuple[int, int]) -> list[np.ndarray]:
    """The values at first and after each sweep, until every cell has one. The goal is held at 1."""
    at_goal = np.array([label == goal for label in mdp.state_labels])
    values = [at_goal * 1.0]
    while not (values[-1] > 0).all():
        values.append(np.where(at_goal, 1, jm.bellman.optimality(mdp, values[-1])))
    return values


def rows() -> Iterator[tuple[str, Any, Any, bool]]:
    """Each quantity, its known and measured values, and whether they agree."""
    empty, options = empty_rooms()
    for goal, (value, primitive, abstract) in KNOWN.items():
        mdp = jm.problems.four_rooms(goal=goal)
        extended = with_options(mdp, options)
        plain, both = jm.solve(mdp, tol=1e-10), jm.solve(extended, tol=1e-10)
        change, blind = abs(plain.value - both.value).max(), sweeps(with_options(empty, options), goal)
        figures = [
            ("V*(1, 1)", value, round(float(both.value[0]), 5)),
            ("sweeps, primitive", primitive, len(sweeps(mdp, goal)) - 1),
            ("sweeps, with options", abstract, len(blind) - 1),
        ]
        if goal == (9, 9):
            for (kind, known), values in zip(
                CELLS_REACHED.items(), (blind, sweeps(extended, goal)), strict=True
            ):
                figures.append(
                    (f"cells reached, models made {kind}", known, [int((x > 0).sum()) for x in values[1:]])
                )
        for name, known, measured in figures:
            yield f"Goal {goal}: {name}", known, measured, known == measured
        holds = bool(change <= plain.error_bound + both.error_bound)
        yield f"Goal {goal}: change in V* from options", 0, f"{change:.0e}", holds


def draw(path: Path) -> None:
    from matplotlib import colormaps
    from matplotlib.figure import Figure

    empty, options = empty_rooms()
    figure = Figure(figsize=(11, 8.6), layout="constrained")
    colours = colormaps["viridis"].with_extremes(under="white")
    cases = [(goal, kind) for goal in KNOWN for kind in ("primitive", "with options")]
    for axes, (goal, kind) in zip(figure.subplots(len(cases), 5), cases, strict=True):
        values = sweeps(empty if kind == "primitive" else with_options(empty, options), goal)
        mdp, model = jm.problems.four_rooms(goal=goal), with_options(empty, options)
        while len(values) < len(axes):
            values.append(np.where(mdp.terminal, 1, jm.bellman.optimality(model, values[-1])))
        for sweep, (ax, value) in enumerate(zip(axes, values, strict=False)):
            shown = np.where(value > 0, value, -1)
            last = ax is axes[-1]
            jm.plot.grid(mdp, shown, ax=ax, numbers=False, colorbar=last, cmap=colours, limits=(0, 1))
            ax.set(xticks=[], yticks=[], xlabel="", ylabel="")
            ax.set_title(f"sweep {sweep}: {(value > 0).sum()} of 104", fontsize=10)
        axes[0].set_ylabel(f"goal {goal}\n{kind}")
    figure.suptitle("Value iteration in the four rooms. A white cell has no value yet.")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--image", type=Path, default=Path("runs/four_rooms_options.png"))
    image, found = parser.parse_args().image, list(rows())
    print("| Quantity | Known | Measured | Holds |\n|---|---|---|---|")
    for name, known, measured, holds in found:
        print(f"| {name} | {known} | {measured} | {'yes' if holds else 'NO'} |")
    draw(image)
    sys.exit(0 if all(row[-1] for row in found) else 1)


if __name__ == "__main__":
    main()
