"""Reads every chunk of some stages, to find damage or to learn the digests that format 1 lacks."""

import math
from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

from folkrec.core.indexing import spans
from folkrec.core.text import MIB
from folkrec.runtime.budget import Cost
from folkrec.runtime.executor import Executor
from folkrec.runtime.progress import Reporter
from folkrec.store.arrays import DAMAGED
from folkrec.store.chunked import CHUNK_BYTES
from folkrec.store.snapshot import Snapshot

_TASK_BYTES = 64 * MIB
_COST = Cost(task={"a chunk, and its decoding": 32 * MIB})


class Audit(NamedTuple):
    digests: dict[str, list[str]]  # by array
    faults: dict[str, list[str]]  # by stage: its missing and damaged files, if it has any


def audit(snapshot: Snapshot, stages: Iterable[str], executor: Executor, reporter: Reporter) -> Audit:
    owners = {path: stage for stage in stages for path in snapshot.stages[stage].arrays}
    parts = []
    for array in map(snapshot.array, owners):
        chunk_bytes = math.prod(array.chunks) * array.dtype.itemsize
        step = max(_TASK_BYTES // max(chunk_bytes, CHUNK_BYTES), 1)
        parts += [(array, range(*span)) for span in spans(array.n_chunks, step)]
    results = executor.run("verify", [partial(array.audit, numbers) for array, numbers in parts], _COST, reporter)

    found = Audit({path: [] for path in owners}, {})
    for (array, _), digests in zip(parts, results, strict=True):
        found.digests[array.path] += digests
    for path, stage in owners.items():
        array = snapshot.array(path)
        faults = [] if array.has_sound_metadata() else [f"{path}/zarr.json"]
        faults += [array.chunk_key(number) for number, own in enumerate(found.digests[path]) if own == DAMAGED]
        if faults:
            found.faults.setdefault(stage, []).extend(faults)
    return found
