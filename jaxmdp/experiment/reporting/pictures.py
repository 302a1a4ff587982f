"""The pictures of a comparison."""

from __future__ import annotations

import textwrap
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from jaxmdp import plot
from jaxmdp.experiment.reporting.comparison import Comparison
from jaxmdp.experiment.reporting.entries import Entry
from jaxmdp.experiment.reporting.settings import described
from jaxmdp.model import MDP
from jaxmdp.plot.canvas import verbatim
from jaxmdp.plot.reading import labelled_cells

# More bands than this hide each other.
_MOST_CURVES = 6
_MOST_LINES = 8
_MOST_GRIDS = 4

Pictures = Iterator[tuple[str, Axes]]


def pictures(comparison: Comparison) -> Pictures:
    """A name and axes for each. They are drawn one at a time, so that the caller can close each."""
    yield from _curves(comparison)
    yield from _sensitivities(comparison)
    yield from _grids(comparison)


def _titled(ax: Axes, *lines: str) -> Axes:
    wrapped = (textwrap.fill(line, 60, max_lines=3) for line in lines if line)
    verbatim(ax.set_title("\n".join(wrapped), loc="left", fontsize="medium"))
    return ax


def _captioned(ax: Axes, comparison: Comparison, entries: list[Entry], metric: str, selection: str) -> Axes:
    least, most = (pick(len(x.seeds) for x in entries) for pick in (min, max))
    seeds = f"{least:,}" if least == most else f"{least:,} to {most:,}"
    method = f"interquartile mean of {seeds} seeds, with 95% interval" if most > 1 else "one seed"
    unfinished = " (not finished)" * any(not x.run.finished for x in entries)
    ax.set_ylabel(comparison.heading(metric))
    return _titled(ax, comparison.title + unfinished, method * (comparison.trains or most > 1), selection)


def _curves(comparison: Comparison) -> Pictures:
    entries = comparison.entries[:_MOST_CURVES]
    selection = comparison.selection(len(entries), len(comparison.entries), "cells")
    # The scores of the final policy have no curve; the nearest is that of the episodes in training.
    nearest = ("episode_return" if x in ("return", "greedy_return") else x for x in comparison.metrics)
    for metric in dict.fromkeys(nearest) if comparison.trains else ():
        runs = {str(i): {metric: np.nan * x.records["steps"]} | x.records for i, x in enumerate(entries)}
        if not all(np.isnan(run[metric]).all() for run in runs.values()):
            ax = plot.learning_curves(runs, metric, labels=[comparison.label(x) for x in entries])
            yield f"curves-{metric}", _captioned(ax, comparison, entries, metric, selection)


def _sensitivities(comparison: Comparison) -> Pictures:
    """For each setting that varies alone, a line for each combination of the others."""
    metrics = [x for x in comparison.leading if x != "error_bound"]
    for key, name in comparison.names.items():
        lines: dict[str, dict[Any, Entry]] = defaultdict(dict)
        for entry in comparison.entries:
            if key in (own := comparison.settings[entry]):
                others = {k: x for k, x in own.items() if k != key}
                lines[described(others, comparison.names)][own[key]] = entry
        if key == "run" or all(len(line) < 2 for line in lines.values()):
            continue
        selection = comparison.selection(_MOST_LINES, len(lines), "lines")
        # In the order of the configs, since that of the ranks would shuffle a scale of values.
        place = {entry: i for i, entry in enumerate(comparison.settings)}
        kept = sorted(
            list(lines.items())[:_MOST_LINES], key=lambda x: min(map(place.__getitem__, x[1].values()))
        )
        entries = sorted((x for _, line in kept for x in line.values()), key=place.__getitem__)
        values = list(dict.fromkeys(comparison.settings[x][key] for x in entries))
        for metric in metrics or comparison.leading:
            runs = {label: _as_sweep([line.get(x) for x in values], metric) for label, line in kept}
            ax = plot.sensitivity(values, runs, metric, name=name)
            yield f"sensitivity-{metric}-{name}", _captioned(ax, comparison, entries, metric, selection)


def _as_sweep(entries: list[Entry | None], metric: str) -> dict[str, Any]:
    """The final scores, as the metrics of a sweep that has one record."""
    shape = (max(len(x.seeds) for x in entries if x), len(entries), 1)
    scores, failed = np.full(shape, np.nan), np.zeros(shape, bool)
    for place, entry in enumerate(entries):
        if entry is not None:
            own = (slice(len(entry.seeds)), place, 0)
            scores[own], failed[own] = entry.score(metric), entry.failed
    return {"steps": 1, metric: scores, "failed": failed}


def _grids(comparison: Comparison) -> Pictures:
    for row, entry in enumerate(comparison.entries[:_MOST_GRIDS], 1):
        if "problem" not in entry.settings or not entry.run.finished or entry.run.plans or entry.failed.all():
            continue
        model = entry.run.problem(entry.cell)
        if not isinstance(model, MDP) or labelled_cells(model) is None:
            return
        value, policy, which = _learned(entry) if comparison.trains else _solved(entry)
        if value is not None or policy is not None:
            ax = plot.grid(model, value, policy, cmap="viridis_r" if comparison.costs else "viridis")
            _titled(ax, f"{comparison.title}: {which}", comparison.label(entry))
            yield "grid" if len(comparison.entries) == 1 else f"grid-{row}", ax


def _learned(entry: Entry) -> tuple[Any, Any, str]:
    run, seed = entry.run, entry.seeds[int(entry.failed.argmin())]
    # A wrapper may hide the state, and a policy is then no function of the cell.
    if (model := run.env(entry.cell).mdp) is None:
        return None, None, ""
    if (value := run.values(entry.cell, seed)) is not None:
        # A learner never acts in a terminal state, so it holds only its initial value there.
        value = np.where(model.terminal, model.terminal_value, value)
    policy = run.policy(entry.cell, seed).probabilities(np.arange(model.num_states))
    return value, policy, f"learned {'policy' if value is None else 'values and policy'}, seed {seed}"


def _solved(entry: Entry) -> tuple[Any, Any, str]:
    solution = entry.run.solution(entry.cell)
    member = np.unravel_index(entry.member, np.shape(solution.status))
    value, policy = np.asarray(entry.run.values(entry.cell))[member], solution.policy[member]
    which = f"{'gains' if hasattr(solution, 'gain') else 'values'} and policy"
    if value.ndim > 1:
        value, policy, which = value[0], policy[0] if len(policy) else None, f"{which} at the first stage"
    return value, policy, which + ", seed 0" * (len(entry.seeds) > 1)
