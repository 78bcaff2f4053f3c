"""The results as a table for a paper: CSV, Markdown or LaTeX."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import PurePosixPath

import pyarrow as pa

from folkrec.core.arguments import PathLike
from folkrec.core.errors import InputError
from folkrec.core.text import printable
from folkrec.evaluation.tasks import accuracy_at, title
from folkrec.evaluation.wording import SIGNIFICANT, Summary, beats_all, is_best
from folkrec.files.outputs import Output
from folkrec.files.tabular import write_table

_IN_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},  # at the start of a row, they would belong to the \\
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}
_LEGEND = f"The best is bold. A star says that it beats each of the others at p < {SIGNIFICANT}, where that was tested."


def check_name(file: PathLike) -> None:
    if _suffix(file) not in (".csv", ".md", ".tex"):
        raise InputError(f"{file}: the name of a table must end in .csv, .md or .tex.")


def write_paper_table(output: Output, summary: Summary) -> None:
    if (suffix := _suffix(output.target)) == ".csv":
        table = _all_figures(summary)
        write_table(output, table.schema, [table])
    else:
        lines = _markdown(summary) if suffix == ".md" else _latex(summary)
        output.write("".join(f"{line}\n" for line in lines).encode())


def _suffix(file: PathLike) -> str:
    return PurePosixPath(os.fspath(file)).suffix.lower()


def _all_figures(summary: Summary) -> pa.Table:
    """Every metric at every length, with the ends of its interval."""
    methods, intervals = summary["methods"], summary["intervals"]
    columns = {"method": pa.array(list(methods))}
    for metric in next(iter(methods.values())):
        columns[metric] = pa.array([own[metric] for own in methods.values()], pa.float64())
        for end, word in enumerate(("low", "high") if metric != "seconds" else ()):
            ends = [own[metric] and own[metric][end] for own in intervals.values()]
            columns[f"{metric}_{word}"] = pa.array(ends, pa.float64())
    return pa.table(columns)


def _metrics(summary: Summary) -> list[str]:
    n, first = summary["n"], next(iter(summary["methods"].values()))
    wanted = [*accuracy_at(n, summary["headline"].partition("@")[0]), f"coverage@{n}", f"novelty@{n}"]
    return [metric for metric in wanted if metric in first]


def _rows(summary: Summary, escaped: Callable[[str], str], bold: str, star: str) -> Iterator[Sequence[str]]:
    metrics = _metrics(summary)
    yield ["Method", *map(title, metrics)]
    for name, own in summary["methods"].items():
        cells = [escaped(printable(name))]
        for metric in metrics:
            figure = "--" if own[metric] is None else f"{own[metric]:.4f}"
            figure = bold.format(figure) if is_best(summary, name, metric) else figure
            cells.append(figure + star * beats_all(summary, name, metric))
        yield cells


def _markdown(summary: Summary) -> Iterator[str]:
    header, *rows = _rows(summary, lambda text: re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", text), "**{}**", r"\*")
    for cells in (header, ["---", *["---:"] * (len(header) - 1)], *rows):
        yield f"| {' | '.join(cells)} |"
    yield from ("", _LEGEND)


def _latex(summary: Summary) -> Iterator[str]:
    header, *rows = _rows(summary, lambda text: text.translate(str.maketrans(_IN_LATEX)), r"\textbf{{{}}}", r"\rlap{*}")
    yield f"% Needs the booktabs package. {_LEGEND}"
    yield rf"\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}"
    yield from (r"\toprule", " & ".join(header) + r" \\", r"\midrule")
    yield from (" & ".join(cells) + r" \\" for cells in rows)
    yield from (r"\bottomrule", r"\end{tabular}")
