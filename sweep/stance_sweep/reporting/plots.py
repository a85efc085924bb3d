"""The report's plots, as SVG. Each is narrow enough to be readable on a phone."""

import io
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from stance_sweep.analysis.main_effects import MainEffect, get_comparable_score
from stance_sweep.core.records import Trial
from stance_sweep.ensemble.selection_result import CrossValidatedTrial
from stance_sweep.reporting.tables import format_value

_BLUE = "#1f63b4"
_GREY = "#8b93a1"
_WIDTH_INCHES = 4.6
# A scatter plot with more points is rasterized, to bound the file size.
_MAX_VECTOR_POINTS = 300
_STYLE: Any = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": _GREY,
    "legend.frameon": False,
    "text.parse_math": False,
    "savefig.transparent": True,
    "svg.hashsalt": "stance-sweep",
}


def render_svg(plot: Callable[..., None], *arguments: Any, height: float = 3) -> bytes:
    """Call `plot(axes, *arguments)` on a new figure that is `height` inches high."""
    buffer = io.BytesIO()
    with rc_context(_STYLE):
        figure = Figure((_WIDTH_INCHES, height), layout="constrained")
        plot(figure.add_subplot(), *arguments)
        figure.savefig(buffer, format="svg", metadata={"Date": None}, dpi=200)
    return buffer.getvalue()


def plot_main_effects(axes: Axes, effects: Sequence[MainEffect], metric_title: str) -> None:
    labels = []
    for row, effect in enumerate(effects):
        colour = _BLUE if effect.matters else _GREY
        axes.plot(effect.interval, [row, row], color=colour)
        axes.plot(effect.change, row, "o", color=colour, markersize=4)
        label = f"{effect.setting}: {format_value(effect.baseline)} → {format_value(effect.value)}"
        labels.append(label.removesuffix(": false → true"))
    axes.set_yticks(range(len(effects)), labels)
    axes.axvline(0, color="black", linewidth=0.6)
    axes.set(xlabel=f"change in {metric_title}", ylim=(len(effects) - 0.5, -0.5))


def plot_social_inputs(
    axes: Axes, trials_by_label: Mapping[str, Sequence[Trial]], metric_title: str
) -> None:
    """Draw a strip plot with a median for each entry of `trials_by_label`."""
    rng = np.random.default_rng(0)
    labels = []
    for row, (label, trials) in enumerate(trials_by_label.items()):
        scores = [get_comparable_score(trial) for trial in trials]
        jitter = rng.uniform(-0.25, 0.25, len(scores))
        _scatter_points(axes, scores, row + jitter, _BLUE if row else _GREY)
        axes.vlines(np.median(scores), row - 0.38, row + 0.38, "black")
        labels.append(f"{label}\n({len(trials):,})")
    axes.set_yticks(range(len(labels)), labels)
    axes.set_xlabel(f"validation {metric_title}")


def plot_cross_validated_scores(
    axes: Axes, seed_groups: Sequence[Sequence[CrossValidatedTrial]], metric_title: str
) -> None:
    """Draw the mean score and interval of each of `seed_groups`, one configuration each."""
    labels = []
    for row, group in enumerate(seed_groups):
        score, low, high = np.mean([[trial.score, *trial.interval] for trial in group], 0)
        colour = _BLUE if any(trial.weight for trial in group) else _GREY
        axes.hlines(row, low, high, colour)
        axes.scatter(score, row, 24, colour)
        label = f"trial {min(trial.number for trial in group)}"
        labels.append(f"{label}, {len(group)} seeds" if len(group) > 1 else label)
    axes.set_yticks(range(len(labels)), labels)
    axes.set(xlabel=f"cross-validated {metric_title}", ylim=(len(labels) - 0.5, -0.5))


def plot_score_against_cost(axes: Axes, trials: Sequence[Trial], metric_title: str) -> None:
    for screened, colour, label in ((True, _GREY, "low fidelity"), (False, _BLUE, "full fidelity")):
        if subset := [trial for trial in trials if trial.screened == screened]:
            seconds = [trial.seconds for trial in subset]
            _scatter_points(axes, seconds, [trial.score for trial in subset], colour, label)
    axes.set(xlabel="seconds per trial", ylabel=f"validation {metric_title}")
    _set_log_x_axis(axes)
    if any(trial.screened for trial in trials):
        for handle in filter(None, axes.legend(loc="lower right").legend_handles):
            handle.update({"alpha": 1, "sizes": [18]})


def _scatter_points(axes: Axes, x: Any, y: Any, colour: str, label: str | None = None) -> None:
    is_dense = len(x) > _MAX_VECTOR_POINTS
    size = 5 if is_dense else 18
    alpha = 0.35 if is_dense else 0.8
    axes.scatter(x, y, size, colour, alpha=alpha, linewidths=0, label=label, rasterized=is_dense)


def _set_log_x_axis(axes: Axes) -> None:
    axes.set_xscale("log")
    low, high = axes.get_xlim()
    axes.xaxis.set_major_locator(LogLocator(subs=(1,) if high > 100 * low else (1, 2, 5)))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())
