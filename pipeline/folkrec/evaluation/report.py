"""One self-contained HTML page, and its plots as files."""

import base64
import io
from collections.abc import Mapping
from functools import partial
from importlib.resources import files

import jinja2
import matplotlib

from folkrec.evaluation import plots
from folkrec.evaluation.tasks import LOWER_IS_BETTER, TASKS, accuracy_at, title
from folkrec.evaluation.wording import Summary, is_best, spread
from folkrec.files.outputs import Output


def write_report(summary: Summary, page: Output | None, plot_files: Mapping[str, Output]) -> None:
    drawn = []
    with matplotlib.rc_context(plots.STYLE):
        for name, caption, figure in plots.figures(summary):
            content = io.BytesIO()
            figure.savefig(content, format="svg", metadata={"Creator": "folkrec", "Date": None})
            drawn.append((name, caption, content.getvalue()))
    if page is not None:
        environment = jinja2.Environment(
            autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
        )
        template = environment.from_string(files(__package__).joinpath("report.html").read_text("utf-8"))
        images = [(caption, base64.b64encode(content).decode()) for _, caption, content in drawn]
        helpers = {
            "title": title,
            "lower": LOWER_IS_BETTER,
            "accuracy_at": partial(accuracy_at, headline=TASKS[summary["task"]].headline),
            "is_best": partial(is_best, summary),
            "spread": partial(spread, summary),
        }
        page.write(template.render(**summary, images=images, **helpers).encode())
    for name, _, svg in drawn if plot_files else ():
        plot_files[name].write(svg)
