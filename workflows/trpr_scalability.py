"""Ifada and Nayak 2014, Figure 4: striped against whole-tensor reconstruction as the tensor grows.

    python workflows/trpr_scalability.py user_taggedartists.dat scalability.svg --min-posts 80 50 30 20 15 10

Each filter gives a tensor of another size. Both sides start from the same factors, use one core, and run in a
process of their own. The stripes are stored; the whole tensor is only held in memory, up to --memory.
"""

import argparse
import os
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import folkrec
import matplotlib
import numpy as np
from folkrec.core.text import parse_bytes
from folkrec.evaluation.plots import STYLE
from matplotlib.figure import Figure


def striped(source: str, store: str, min_posts: int) -> tuple[float, int]:
    options = {"tensor.reconstruct": "always"}
    found = folkrec.run(source, store, method="hooi", min_posts=min_posts, set=options, workers=1, quiet=True)
    return found["stages"]["hooi/reconstruction"]["seconds"], _peak_mib()


def whole(store: str) -> tuple[float, int]:
    core, users, items, tags = map(np.asarray, folkrec.open(store).factors())
    started = time.perf_counter()
    _ = (items @ np.tensordot(users, core, 1)).reshape(-1, core.shape[2]) @ tags.T
    return time.perf_counter() - started, _peak_mib()


def _peak_mib() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source")
    parser.add_argument("plot")
    parser.add_argument("--min-posts", type=int, nargs="+", default=[80, 50, 30, 20, 15, 10])
    parser.add_argument("--memory", type=parse_bytes, default="4G")
    options = parser.parse_args()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    points: dict[str, list[tuple[float, ...]]] = {"tag stripes, stored": [], "whole tensor, in memory": []}
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as fresh:
        for min_posts in sorted(options.min_posts, reverse=True):
            with tempfile.TemporaryDirectory() as store:
                found = [fresh.submit(striped, options.source, store, min_posts).result()]
                counts = folkrec.open(store).counts
                cells = counts["users"] * counts["items"] * counts["tags"]
                if 4 * cells <= options.memory:
                    found.append(fresh.submit(whole, store).result())
            for (name, line), (seconds, peak) in zip(points.items(), found, strict=False):
                line.append((cells, seconds, peak))
                print(f"{cells:,} cells, {name}: {seconds:.3f} s, {peak:,} MiB")
    with matplotlib.rc_context(STYLE | {"text.parse_math": True, "svg.fonttype": "path"}):
        figure = Figure((9, 3.4), layout="constrained")
        for column, (axes, label) in enumerate(zip(figure.subplots(1, 2), ("Seconds", "Peak MiB"), strict=True), 1):
            for name, line in points.items():
                axes.loglog([point[0] for point in line], [point[column] for point in line], "o-", label=name)
            axes.set(xlabel="Cells", ylabel=label)
        axes.legend(frameon=False)
        figure.savefig(options.plot)


if __name__ == "__main__":
    main()
