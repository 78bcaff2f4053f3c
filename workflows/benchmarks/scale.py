"""Fifty million assignments beside a tenth of them: time for each stage, peak memory, and `plan`'s estimates."""

from folkrec.core.text import format_bytes
from harness import Bench, answer, machine, parser, table


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--memory", default="4G")
    options = arguments.parse_args()
    bench, job = Bench(options), ("--method", "blend,trpr,diffusion", "--memory", options.memory)
    answer("run", bench.data("flat"), "--out", bench.fresh(), "--method", "blend,diffusion")  # compiles the kernels
    answer("demo")
    print(machine())
    seconds, peaks = [], []
    for name in ("tenth", "large"):
        ran, finished = answer("run", bench.data(name), "--out", store := bench.fresh(), *job)
        planned, _ = answer("plan", bench.data(name), "--out", store, *job)
        size = sum(file.stat().st_size for file in store.rglob("*"))
        own = {stage: (found["seconds"], planned["stages"][stage]["seconds"]) for stage, found in ran["stages"].items()}
        seconds.append(own | {"whole command": (finished.seconds, planned["seconds"])})
        stored = sum(stage["disk_bytes"] for stage in planned["stages"].values())
        peaks.append((name, *map(format_bytes, (finished.peak_bytes, planned["memory_bytes"], size, stored))))
    small, large = seconds
    rows = (
        (
            stage,
            *(f"{time:.1f}" for time in (*small[stage], *large[stage])),
            f"{large[stage][0] / small[stage][0]:.1f}×",
        )
        for stage in large
        if large[stage][0] > 0.1
    )
    table(("Stage, in seconds", "5 million", "planned", "50 million", "planned", "Growth"), rows)
    table(("Input", "Peak memory", "planned", "Store", "planned"), peaks)


if __name__ == "__main__":
    main()
