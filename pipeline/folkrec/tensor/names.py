"""Names for items or tags, from a file of ids and names."""

from bisect import bisect_left, bisect_right
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from folkrec.core import arrow
from folkrec.core.errors import InputError
from folkrec.core.ids import ID_FORM, IdForm
from folkrec.core.settings import Settings
from folkrec.core.sizes import Sizes
from folkrec.core.text import MIB, counted
from folkrec.files import strings
from folkrec.files.formats import open_reader
from folkrec.files.inputs import InputFile
from folkrec.files.marks import mark_of
from folkrec.files.reader import Reader
from folkrec.files.wanted import Wanted
from folkrec.files.whole import read_columns
from folkrec.runtime.budget import Cost
from folkrec.runtime.pipeline import Pipeline
from folkrec.runtime.stage import Facts, Job, Stage
from folkrec.store.arrays import Array
from folkrec.store.specs import Spec
from folkrec.tensor.ids import id_form
from folkrec.tensor.options import DataOptions
from folkrec.tensor.schema import MERGED_TAGS
from folkrec.tensor.texts import JoinedTexts, Texts


def open_names(axis: str, file: InputFile, encoding: str) -> Reader:
    encoding = Settings({"data.encoding": encoding}).of(DataOptions).encoding
    reader = open_reader(file, Wanted(("id", "name"), encoding=encoding, encoding_option=f"--{axis}-names-encoding"))
    if reader is None:
        raise InputError(f"{file.name} holds no rows.")
    return reader


def stage(axis: str, reader: Reader, digest: str, tensor: Stage) -> Stage:
    """Names change no result, so new ones replace the old without asking."""
    return Stage(
        f"names/{axis}",
        partial(_build, axis, reader, id_form(axis, tensor.settings)),
        partial(_cost, reader),
        (tensor,),
        arrays={f"{group}names/{axis}": spec for group, spec in _specs(axis).items()},
        adjustable={"content": digest, "encoding": reader.wanted.encoding},
    )


def _specs(axis: str) -> dict[str, Spec]:
    """By the group of the ids. A tag that was merged into another can still be asked for by its name."""
    dimensions = {"": axis, **(MERGED_TAGS if axis == "tag" else {})}
    return {group: Spec(own, "string", f"the name of each {own}, or blank") for group, own in dimensions.items()}


def check(axis: str, reader: Reader, tensor: Stage, pipeline: Pipeline) -> None:
    """Read the whole file, so that a fault in it stops the run before any work is done or any name is lost."""
    pipeline.run("check names", [partial(_check, reader, id_form(axis, tensor.settings))], _cost(reader, Sizes()))


def _cost(reader: Reader, _: Sizes) -> Cost:
    size = reader.plain_bytes()
    return Cost(
        task={"the file, parsed": 5 * size, "some of the ids": 64 * MIB},
        stored={"names": size},
        scratch={"names": size},
        seconds={"parsing": 2e-8 * size},
    )


def _build(axis: str, reader: Reader, form: IdForm, job: Job) -> Facts:
    groups = [group for group in _specs(axis) if job.snapshot.holds(f"{group}ids/{axis}")]
    ids = [job.snapshot.array(f"{group}ids/{axis}") for group in groups]
    matched = dict(zip(groups, job.map("match", partial(_matched, reader, form), ids), strict=True))
    job.publish({f"{group}names/{axis}": JoinedTexts([names]) for group, (names, _) in matched.items()})
    _, missing = matched[""]
    sources = reader.layout.sources()
    notes = [f"{reader.file.name}: {axis} from {sources['id']}, name from {sources['name']}."]
    if missing:
        notes.append(f"{reader.file.name} has no name for {counted(missing, axis)}.")
    return {"notes": notes, "inputs": [mark_of(reader.file)]}


def _check(reader: Reader, form: IdForm) -> None:
    _read(reader, form)


def _read(reader: Reader, form: IdForm) -> tuple[pa.Array, pa.Array]:
    columns = read_columns(reader)
    keys, names = strings.normalised(columns["id"], form), strings.normalised(columns["name"], ID_FORM)
    first = names.take(pc.index_in(keys, keys))
    if len(clashes := np.flatnonzero(arrow.to_numbers(pc.not_equal(first, names)))):
        row = int(clashes[0])
        raise InputError(
            f"{reader.file.name} names {keys[row].as_py()!r} both {first[row].as_py()!r} and {names[row].as_py()!r}."
        )
    return keys, names


def _matched(reader: Reader, form: IdForm, ids: Array) -> tuple[Texts, int]:
    """The name of each id, and how many have none."""
    keys, names = _read(reader, form)
    order = pc.sort_indices(keys)
    keys, names = keys.take(order), names.take(order)
    parts = []
    for span in ids.spans():
        some = ids.read(*span)  # sorted as the keys are, so only a range of those can match
        low = bisect_left(keys, some[0], key=lambda key: key.as_py())
        high = bisect_right(keys, some[-1], key=lambda key: key.as_py())
        parts.append(names[low:high].take(pc.index_in(arrow.from_texts(some).cast(keys.type), keys[low:high])))
    found = pa.chunked_array(parts, names.type).combine_chunks()
    return Texts.of(found.fill_null("")), found.null_count
