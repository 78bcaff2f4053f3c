"""An evaluation's figures in words, for the terminal, the report and a paper's table alike."""

from collections.abc import Mapping
from typing import Any

from folkrec.evaluation.tasks import LOWER_IS_BETTER, OF_ALL_LISTS, title

Summary = Mapping[str, Any]
SIGNIFICANT = 0.05


def verdict(summary: Summary) -> str:
    metric = summary["headline"]
    values = {name: own[metric] for name, own in summary["methods"].items() if own[metric] is not None}
    best, *others = sorted(values, key=lambda name: -values[name])
    figure = f"{title(metric)} of {values[best]:.4f}"
    if not others:
        return f"{best} has an {figure}."
    second, test = others[0], _test_of(summary, metric, best, others[0])
    if test is None:
        return f"{best} has the highest {title(metric)}, {values[best]:.4f}, but on other test posts than {second}."
    p = "p < 0.001" if test["p_holm"] < 0.001 else f"p = {test['p_holm']:.2g}"
    if test["p_holm"] >= SIGNIFICANT:
        return f"{best} leads with an {figure}, but cannot be told from {second} at {values[second]:.4f} ({p})."
    return f"{best} is best, with an {figure} against {values[second]:.4f} for {second} ({p})."


def beats_all(summary: Summary, name: str, metric: str) -> bool:
    """Whether it is the best, and each paired test shows that."""
    tests = [_test_of(summary, metric, name, other) for other in summary["methods"] if other != name]
    return is_best(summary, name, metric) and all(test and test["p_holm"] < SIGNIFICANT for test in tests)


def is_best(summary: Summary, name: str, metric: str) -> bool:
    values = [own[metric] for own in summary["methods"].values() if own[metric] is not None]
    best = min if metric.startswith(LOWER_IS_BETTER) else max
    return len(values) > 1 and summary["methods"][name][metric] == best(values)


def spread(summary: Summary, name: str, metric: str) -> str:
    """What follows a mean: half its interval, or both ends where they are not equally far from it."""
    mean, interval = summary["methods"][name][metric], summary["intervals"][name].get(metric)
    if not interval:
        return ""
    low, high = interval
    is_even = abs(low + high - 2 * mean) < 1e-9 and not metric.startswith(OF_ALL_LISTS)
    return f"± {high - mean:.4f}" if is_even else f"({low:.4f} to {high:.4f})"


def _test_of(summary: Summary, metric: str, *names: str) -> Mapping[str, Any] | None:
    return next(
        (own for own in summary["comparisons"] if own["metric"] == metric and {own["a"], own["b"]} == {*names}), None
    )
