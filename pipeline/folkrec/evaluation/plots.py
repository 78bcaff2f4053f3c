"""An evaluation's summary as figures."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from folkrec.evaluation.tasks import TITLES, title
from folkrec.evaluation.wording import Summary

STYLE: Any = {
    "text.parse_math": False,  # labels are the user's text
    "svg.fonttype": "none",
    "svg.hashsalt": "folkrec",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "font.size": 9,
}
_MARKERS = "osD^vPX*"
_MOST_LINES = 10


def figure_names(swept: Iterable[str]) -> list[str]:
    """Of all the `figures` that an evaluation with this sweep can have."""
    return ["accuracy", "by-length", "weights", *(f"sweep-{key}" for key in swept)]


def figures(summary: Summary) -> Iterator[tuple[str, str, Figure]]:
    """Each figure's file name, caption and drawing."""
    yield "accuracy", "Means over test users, with 95% intervals.", _ranking(summary)
    if len(summary["at"]) > 1 and len(summary["methods"]) <= _MOST_LINES:
        yield "by-length", "Accuracy against the length of the list.", _by_length(summary)
    for key in dict.fromkeys(key for variant in summary["variants"].values() for key in variant["swept"]):
        yield (
            f"sweep-{key}",
            f"Against {key}. Dashed lines are methods that it does not concern.",
            _sweep(summary, key),
        )
    if summary["weights"]:
        yield (
            "weights",
            "Diffusion's tag weights on the training posts, before ε is added.",
            _weights(summary["weights"]),
        )


def _figure(rows: int, columns: int, height: float) -> tuple[Figure, list[Axes]]:
    figure = Figure((9, height), layout="constrained")
    return figure, list(figure.subplots(rows, columns, squeeze=False).ravel())


def _legend(figure: Figure, axes: Axes) -> None:
    lines = axes.get_lines()
    figure.legend(
        lines,
        [str(line.get_label()) for line in lines],
        loc="outside upper center",
        ncols=min(len(lines), 5),
        frameon=False,
    )


def _ranking(summary: Summary) -> Figure:
    names = list(summary["methods"])
    figure, panels = _figure(1, 2, 0.9 + 0.3 * len(names))
    for axes, metric in zip(panels, (f"ndcg@{summary['n']}", f"f1@{summary['n']}"), strict=True):
        means = [summary["methods"][name][metric] for name in names]
        ends = [summary["intervals"][name][metric] or [mean, mean] for name, mean in zip(names, means, strict=True)]
        margins = abs(np.transpose(ends) - means)
        axes.barh(range(len(names)), means, 0.6, xerr=margins, color="#6b9ac4", capsize=3)
        axes.set_yticks(range(len(names)), names if axes is panels[0] else [""] * len(names))
        axes.set(xlabel=title(metric), axisbelow=True)
        axes.invert_yaxis()
    return figure


def _by_length(summary: Summary) -> Figure:
    figure, panels = _figure(1, 2, 3.6)
    for axes, name in zip(panels, ("f1", "ndcg"), strict=True):
        for number, (label, metrics) in enumerate(summary["methods"].items()):
            values = [metrics[f"{name}@{n}"] for n in summary["at"]]
            axes.plot(summary["at"], values, marker=_MARKERS[number % len(_MARKERS)], markersize=4, label=label)
        axes.set(xlabel="N", ylabel=f"{TITLES[name]}@N", ylim=(0, None))
        axes.locator_params("x", integer=True)
    _legend(figure, panels[0])
    return figure


def _sweep(summary: Summary, key: str) -> Figure:
    """One line for each method and combination of the other swept settings."""
    lines: dict[str, list[tuple[Any, str]]] = {}
    for label, variant in summary["variants"].items():
        others = [f"{name}={value}" for name, value in variant["swept"].items() if name != key]
        lines.setdefault(", ".join([variant["method"], *others]), []).append((variant["swept"].get(key), label))
    values = list(dict.fromkeys(str(value) for line in lines.values() for value, _ in line if value is not None))
    try:
        places = {value: float(value) for value in values}
    except ValueError:
        places = {value: float(place) for place, value in enumerate(values)}
    metrics = [f"{name}@{summary['n']}" for name in ("inter_diversity", "intra_similarity", "ndcg")] + ["ranking_score"]
    metrics = [metric for metric in metrics if any(own.get(metric) is not None for own in summary["methods"].values())]
    metrics += [summary["headline"]] * (summary["headline"] not in metrics)
    figure, panels = _figure(2, 2, 5.6) if len(metrics) == 4 else _figure(1, len(metrics), 3.2)
    for axes, metric in zip(panels, metrics, strict=True):
        for number, (name, line) in enumerate(lines.items()):
            heights = np.array([summary["methods"][label][metric] for _, label in line], float)
            if line[0][0] is None:
                axes.axhline(heights[0], linestyle="--", color=f"C{number}", label=name)
            else:
                axes.plot(
                    *zip(*sorted(zip((places[str(value)] for value, _ in line), heights, strict=True)), strict=True),
                    "o-",
                    markersize=4,
                    color=f"C{number}",
                    label=name,
                )
        if min(places.values()) > 0 and max(places.values()) >= 30 * min(places.values()):
            axes.set_xscale("log")
            axes.xaxis.set_major_formatter("{x:g}")
            axes.minorticks_off()
        else:
            axes.set_xticks(list(places.values()), list(places))
        axes.set(xlabel=key, ylabel=title(metric))
    _legend(figure, panels[0])
    return figure


def _weights(weights: Mapping[str, Any]) -> Figure:
    figure, (axes,) = _figure(1, 1, 3)
    axes.semilogx(weights["bounds"], weights["share_below"])
    axes.axvline(
        max(weights["mean"], weights["bounds"][0]), linestyle="--", color="grey", label=f"mean, {weights['mean']:.3f}"
    )
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set(xlabel="Tag weight", ylabel="Share of posts below it", ylim=(0, 1.02))
    axes.legend(frameon=False)
    return figure
