"""One self-contained HTML page, and its plots as files."""

import base64
import io
from collections.abc import Mapping
from importlib.resources import files

import jinja2
import matplotlib

from folkrec.evaluation import plots
from folkrec.evaluation.metrics import LOWER_IS_BETTER
from folkrec.files.outputs import Output


def write_report(summary: plots.Summary, page: Output | None, plot_files: Mapping[str, Output]) -> None:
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
        page.write(template.render(**summary, images=images, title=plots.title, lower=LOWER_IS_BETTER).encode())
    for name, _, svg in drawn if plot_files else ():
        plot_files[name].write(svg)
