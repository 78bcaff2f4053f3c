"""Saves a split for another tool."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from folkrec.core import arrow
from folkrec.core.indexing import major_of, minor_of
from folkrec.core.sizes import AXES
from folkrec.core.times import NO_TIME
from folkrec.evaluation.splits import Split
from folkrec.files.outputs import Output
from folkrec.files.tabular import write_table
from folkrec.tensor.ids import Ids
from folkrec.tensor.labels import text_column
from folkrec.tensor.rows import REMOVED
from folkrec.tensor.stored import Block, Tensor

SPLIT_FILES = ("train.parquet", "test.parquet")
_TIMESTAMP = pa.timestamp("us", "UTC")


def save_split(training: Tensor, split: Split, train: Output, test: Output) -> None:
    """Training triples, with a null tag for an untagged post and any times, and test pairs."""

    def triples(block: Block) -> tuple[dict[str, np.ndarray], dict[str, pa.Array]]:
        rows = training.all_rows(block)
        rows = rows.take((rows.tag != REMOVED) & (rows.extras.get("rating", 1) != 0))
        times = {}
        if training.sizes.timed_posts:
            own = rows.extras["time"]
            times["timestamp"] = arrow.from_numbers(own, own != NO_TIME).cast(_TIMESTAMP)
        return dict(zip(AXES, rows.axes, strict=True)), times

    def pairs(block: Block) -> tuple[dict[str, np.ndarray], dict[str, pa.Array]]:
        keys = split.test_posts(block)
        return {"user": major_of(keys), "item": minor_of(keys)}, {}

    def tables(ids: Ids, blocks: Iterable[tuple[dict[str, np.ndarray], dict[str, pa.Array]]]) -> Iterator[pa.Table]:
        for indices, others in blocks:
            for rows in ids.text_batches(**indices):
                columns = {axis: text_column(ids.id_array(axis), own[rows]) for axis, own in indices.items()}
                yield pa.table(columns | {name: own[rows] for name, own in others.items()})

    texts = dict.fromkeys(AXES, pa.string())
    schema = pa.schema(texts | ({"timestamp": _TIMESTAMP} if training.sizes.timed_posts else {}))
    write_table(train, schema, tables(training, map(triples, training.blocks())))
    write_table(
        test, pa.schema(dict.fromkeys(AXES[:2], pa.string())), tables(split.source, map(pairs, split.source.blocks()))
    )
