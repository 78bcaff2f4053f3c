"""Fits the ranker: some posts are held out, the graph is built without them, and they are the targets."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from folkrec.core.columns import Columns
from folkrec.core.indexing import pair_keys, spans
from folkrec.kernels.top import own_entries
from folkrec.methods.blend import building, holding, ranker
from folkrec.methods.blend.candidates import Candidates, usual_candidates
from folkrec.methods.blend.graph import Given, Graph, GraphFiles
from folkrec.methods.blend.holding import Held
from folkrec.methods.blend.openings import last_hit_rate
from folkrec.methods.blend.walker import Walker
from folkrec.methods.timeline import Timeline, window_cuts
from folkrec.runtime.graph import Later, Step
from folkrec.runtime.stage import Facts, Job
from folkrec.store.joined import Joined
from folkrec.store.pieces import Bulk
from folkrec.tensor.stored import Tensor

MOST_WINDOWS = 3

_USERS_IN_TASK = 256
_ACTIVITY_DAMPING = 0.25  # a held-out post counts less, by this power of how many its user has


class _Examples(NamedTuple):
    """`Candidates` with users as the first axis throughout, and the weight of each that was held out."""

    arrays: list[Bulk]  # items, values, best, habits, items' traits and targets
    habit_names: Sequence[str]
    trait_names: Sequence[str]
    given: int  # the value of a `Given`
    users: int  # with those who found no target


def fit_ranker(seed: int, job: Job) -> Facts:
    tensor = Tensor.of(job.snapshot)
    item_keys = building.start_item_keys(job, tensor)
    if not tensor.sizes.timed_posts:
        held = job.wait(job.start_one("hold out", holding.by_lot, tensor, item_keys, seed))
        return job.wait(job.start_one("fit", _fit, _examples_of(job, tensor, seed, item_keys, held)))
    cuts = job.one("cuts", partial(window_cuts, tensor), MOST_WINDOWS) or [0.0]
    examples, users = [], 0
    for number, window in enumerate(pairwise([0.0, *cuts]), 1):
        if users < holding.MOST_USERS:  # or else the latest windows are enough
            part = job.part(f"window {number}")
            held = part.one("hold out", partial(holding.after, tensor, seed), window)
            examples.append(_examples_of(part, tensor, seed, item_keys, held))
            users += len(held.users)
    return job.wait(job.start_one("fit", _fit, *examples))


def _examples_of(job: Job, tensor: Tensor, seed: int, item_keys: Later[Joined], held: Held) -> Step[_Examples]:
    graph = building.build(job, tensor, seed, item_keys, held.keys, held.cut)
    groups = spans(len(held.users), min(_USERS_IN_TASK, len(held.users) // 2 + 1)) or [(0, 0)]
    return job.start("examples", _examples, tensor, graph, held, each=groups)


def _examples(tensor: Tensor, files: GraphFiles, held: Held, span: tuple[int, int]) -> _Examples:
    """The candidates of the users who find a target among them."""
    graph = tensor.snapshot.held((files.basis.key, held.cut), partial(Graph, files))
    full = tensor.profiles(held.users.read(*span))
    keys = pair_keys(full.owners(), full.posts.indices)
    kept = full.where(~_among(keys, held.keys["user_items"].whole()))
    if Given.TIMES in graph.given:
        ages = Timeline(tensor.post_ages, held.cut).at_cut(kept.ages.values)
        kept = replace(kept, columns=kept.columns._replace(age=ages))
    # Precedence by the full counts would let the held-out posts decide ties, so the indices do.
    found = usual_candidates(Walker(graph, kept, np.arange(tensor.sizes.items, dtype=np.int32)))
    lost = full.posts.where(_among(keys, held.targets.whole()))
    targets = own_entries(lost, found.items) * lost.lengths()[:, None] ** -_ACTIVITY_DAMPING
    by_signal = found.values.swapaxes(0, 1), found.best.swapaxes(0, 1)
    arrays = found.items, *by_signal, found.habits.values, found.items_traits.values, targets
    return _Examples(
        [Bulk(array[targets.any(axis=1)]) for array in arrays],
        found.habits.names,
        found.items_traits.names,
        graph.given.value,
        len(full),
    )


def _among(keys: np.ndarray, sorted_keys: np.ndarray) -> np.ndarray:
    return np.searchsorted(sorted_keys, keys, "right") > np.searchsorted(sorted_keys, keys)


def _fit(*by_window: Sequence[_Examples]) -> Facts:
    examples = [own for window in by_window for own in window]
    arrays = zip(*(own.arrays for own in examples), strict=True)
    items, values, best, habits, traits, targets = (Joined(parts).read() for parts in arrays)
    found = Candidates(
        items=items,
        values=values.swapaxes(0, 1),
        best=best.swapaxes(0, 1),
        habits=Columns(tuple(examples[0].habit_names), habits),
        items_traits=Columns(tuple(examples[0].trait_names), traits),
        given=Given(examples[0].given),
    )
    fitted = ranker.fit(found, targets)
    facts = {**asdict(fitted), "users": len(items)}
    if Given.CATALOGUE in found.given:
        scores = ranker.total(fitted.contributions(found))
        facts["last_hit_rate"] = last_hit_rate(items, scores, targets, sum(own.users for own in examples))
    return facts
