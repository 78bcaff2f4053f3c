"""How much of the exact top ten the approximate methods and queries hold, for users and tags drawn at even steps."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from unittest import mock

import folkrec
import numpy as np
from folkrec.core.settings import Settings
from folkrec.methods import lists, registry
from folkrec.tensor.stored import Tensor
from harness import Bench, parser, table

SAMPLE = 200
UNBOUNDED = 1 << 40


def overlap(found: Iterable[Sequence[object]], exact: Iterable[Sequence[object]]) -> str:
    shares = [len({*own} & {*best}) / len(best) for own, best in zip(found, exact, strict=True) if len(best)]
    return f"{np.mean(shares):.1%}"


def listed(store: Path, method: str, **settings: float) -> np.ndarray:
    snapshot = folkrec.open(store).snapshot()
    tensor, own = Tensor.of(snapshot), {f"{method}.{name}": value for name, value in settings.items()}
    profiles = tensor.profiles(np.linspace(0, tensor.sizes.users - 1, SAMPLE).astype(int))
    return lists.recommend(registry.load(method)(Settings(own)), snapshot, profiles, 10).indices


def overlaps(bench: Bench, data: str) -> Iterator[str]:
    path, exact = bench.fresh(), bench.fresh("exact")
    folkrec.run(bench.data(data), path, method=["folkrank", "ease"], quiet=True)
    store = folkrec.open(path)
    best = listed(path, "folkrank", tolerance=1e-11)
    yield from (overlap(listed(path, "folkrank", tolerance=own), best) for own in (1e-7, 1e-6))
    folkrec.run(bench.data(data), exact, method="ease", set={"ease.size": store.counts["users"]}, quiet=True)
    yield overlap(listed(path, "ease"), listed(exact, "ease"))
    users = store.ids("user")[:: store.counts["users"] // SAMPLE]
    uses = store.item_tags.sum(axis=0).cumsum()
    tags = store.ids("tag")[np.searchsorted(uses, np.linspace(0, uses[-1], SAMPLE))]  # as often as they are used
    for axis, query, asked in (("user", store.similar_users, users), ("tag", store.related_tags, tags)):
        found = [[row[axis] for row in query(f"id:{own}")] for own in asked]
        with mock.patch("folkrec.query.likeness.ENTRIES", UNBOUNDED):
            yield overlap(found, ([row[axis] for row in query(f"id:{own}")] for own in asked))


def main() -> None:
    bench = Bench(parser(__doc__).parse_args())
    header = "`folkrank`", "at a tolerance of 10⁻⁶", "`ease`", "`similar-users`", "`related-tags`"
    table(("", *header), ((data, *overlaps(bench, data)) for data in bench.available("Last.fm", "paper")))
    bench.fresh(), bench.fresh("exact")


if __name__ == "__main__":
    main()
