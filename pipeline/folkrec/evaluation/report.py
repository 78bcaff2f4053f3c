"""One self-contained HTML page, and its plots as files."""

import base64
import io
from importlib.resources import files

import jinja2
import matplotlib

from folkrec.core.arguments import PathLike
from folkrec.evaluation import plots
from folkrec.evaluation.metrics import LOWER_IS_BETTER
from folkrec.files.outputs import check_writable, replacing


def write_report(
    summary: plots.Summary, page: PathLike | None, folder: PathLike | None, *, force: bool = False
) -> None:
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
        with replacing(page) as path:
            path.write_text(
                template.render(**summary, images=images, title=plots.title, lower=LOWER_IS_BETTER), "utf-8"
            )
    for name, _, svg in drawn if folder is not None else ():
        check_writable(f"{folder}/{name}.svg", "plot", force=force)
        with replacing(f"{folder}/{name}.svg") as path:
            path.write_bytes(svg)
