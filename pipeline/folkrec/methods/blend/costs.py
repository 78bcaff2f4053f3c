"""What blend's stages cost."""

from folkrec.core.sizes import Sizes
from folkrec.core.text import MIB
from folkrec.methods.blend import graph, holding, training
from folkrec.methods.blend.scorer import USERS_AT_ONCE
from folkrec.runtime.budget import Cost
from folkrec.tensor.stored import block_bytes


def _if_timed(sizes: Sizes, amount: float) -> float:
    return amount if sizes.timed_posts else 0


def _graph_bytes(sizes: Sizes) -> dict[str, float]:
    return {
        "posts in both orders": 16 * sizes.posts,
        "tags in both orders": 10 * sizes.assignments,
        "the catalogue": 24 * sizes.catalogue + 8 * sizes.items * bool(sizes.catalogue),
        "traits": 28 * sizes.items + 8 * sizes.tags,
        "trends and recent posts": _if_timed(
            sizes, 24 * sizes.items + 8 * min(sizes.posts, graph.RECENT_ITEMS * sizes.users)
        ),
    }


def _basis_bytes(sizes: Sizes) -> int:
    return 4 * graph.COMPONENTS * graph.head_size(sizes)


def building(sizes: Sizes) -> Cost:
    basis = _basis_bytes(sizes)
    return Cost(
        task={
            "a tile": block_bytes(sizes, 80),
            "a step on the basis": 12 * basis,
            "the catalogue, sorted": 64 * sizes.catalogue,
            "the head": 24 * sizes.items,
            "trends": _if_timed(sizes, 32 * sizes.items),
        },
        resident={"traits": 32 * sizes.items + 16 * sizes.tags},
        reusable={"the basis": 2 * basis},
        stored=_graph_bytes(sizes),
        scratch={**_graph_bytes(sizes), "spectral rows": 16 * sizes.posts},
        seconds={"rows": 3e-7 * sizes.posts + 1.3e-7 * sizes.assignments},
        serial={"start": 0.1, "the basis": 5e-8 * basis, "the head": 2e-7 * sizes.items},
    )


def walking(sizes: Sizes, users: int) -> Cost:
    head = graph.head_size(sizes)
    return Cost(
        task={
            "a sum for each item": 24 * sizes.items,
            "spectral values": 8 * USERS_AT_ONCE * head,
            "rows gathered when the cache is small": min(8 * sizes.posts + 16 * sizes.assignments, 160 * MIB),
            "features": 48 * MIB,
            "sorting by trend": _if_timed(sizes, 32 * sizes.items),
        },
        resident={
            "traits": 40 * sizes.items + 16 * sizes.tags,
            "the basis in three scalings": 3 * _basis_bytes(sizes),
            "trends, and items by each": _if_timed(sizes, 60 * sizes.items),
        },
        reusable={name: 1.5 * size for name, size in _graph_bytes(sizes).items()},
        seconds={
            "ranking": 6e-5 * users,
            "spectral values": 5e-9 * head * users,
            "walks": 2e-6 * min(sizes.posts / sizes.users, 300) * users,
        },
        serial={"loading the graph": 1.5e-9 * sum(_graph_bytes(sizes).values())},
    )


def fitting(sizes: Sizes) -> Cost:
    windows = training.MOST_WINDOWS if sizes.timed_posts else 1
    users = min(windows * sizes.users, min(windows, 2) * holding.MOST_USERS)
    build, walk = building(sizes), walking(sizes, users)
    return Cost(
        task=max(build.task, walk.task, {"the examples' features": 1e5 * users}, key=lambda terms: sum(terms.values())),
        resident=walk.resident,
        reusable=walk.reusable,
        scratch=build.scratch,
        seconds={"the graph": 1.3 * sum(build.seconds.values()), "examples": 2 * sum(walk.seconds.values())},
        serial={**build.serial, **walk.serial, "the fit": 0.5},
    )
