"""Names for items or tags, from a file of ids and names."""

from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from folkrec.core import arrow
from folkrec.core.errors import InputError
from folkrec.core.settings import Settings
from folkrec.core.text import counted
from folkrec.files import strings
from folkrec.files.columns import Wanted
from folkrec.files.formats import open_reader, read_columns
from folkrec.files.inputs import InputFile
from folkrec.files.outputs import mark_of
from folkrec.files.reader import Reader
from folkrec.runtime.budget import MIB, Cost
from folkrec.runtime.stage import Facts, Job, Stage
from folkrec.store.arrays import Array
from folkrec.store.scratch import Output
from folkrec.tensor import texts
from folkrec.tensor.options import DataOptions


def open_names(axis: str, file: InputFile, encoding: str) -> Reader:
    encoding = Settings({"data.encoding": encoding}).of(DataOptions).encoding
    reader = open_reader(file, Wanted(("id", "name"), None, "", encoding, f"--{axis}-names-encoding"))
    if reader is None:
        raise InputError(f"{file.name} holds no rows.")
    return reader


def stage(axis: str, reader: Reader, digest: str, tensor: Stage) -> Stage:
    """Names change no result, so new ones replace the old without asking."""
    size = reader.file.size * (1 if reader.is_plain() else 4)
    cost = Cost(task_bytes=64 * MIB + 5 * size, stored_bytes=size, scratch_bytes=size, core_seconds=2e-8 * size)
    build = partial(_build, axis, reader, axis == "tag" and not tensor.settings["data.keep_tag_case"])
    return Stage(
        f"names/{axis}",
        build,
        lambda _: cost,
        (tensor,),
        adjustable={"content": digest, "encoding": reader.wanted.encoding},
    )


def _build(axis: str, reader: Reader, fold: bool, job: Job) -> Facts:
    ids = job.store.array(f"ids/{axis}")
    piece = job.one("match", partial(_matched, reader, fold), ids)
    job.publish({f"names/{axis}": texts.JoinedText([piece], "names")})
    notes = [f"{reader.file.name} has no name for {counted(piece['missing'], axis)}."] if piece["missing"] else []
    return {"notes": notes, "inputs": [mark_of(reader.file.location)]}


def check(reader: Reader) -> None:
    """Read the whole file, so that a fault in it stops the run before any work is done or any name is lost."""
    _read(reader, fold=False)


def _read(reader: Reader, fold: bool) -> tuple[pa.Array, pa.Array]:
    keys, names = read_columns(reader)
    keys, names = strings.normalised(keys, fold=fold), strings.normalised(names, fold=False)
    first = names.take(pc.index_in(keys, keys))
    if len(clashes := np.flatnonzero(arrow.to_numbers(pc.not_equal(first, names)))):
        row = int(clashes[0])
        raise InputError(
            f"{reader.file.name} names {keys[row].as_py()!r} both {first[row].as_py()!r} and {names[row].as_py()!r}."
        )
    return keys, names


def _matched(reader: Reader, fold: bool, ids: Array) -> Output:
    keys, names = _read(reader, fold)
    chunks = [pa.array(ids[region], pa.large_string()) for region in ids.regions()]
    found = names.take(pc.index_in(pa.chunked_array(chunks, pa.large_string()), keys)).combine_chunks()
    return Output(texts.to_arrays(found.fill_null(""), "names"), {"missing": found.null_count})
