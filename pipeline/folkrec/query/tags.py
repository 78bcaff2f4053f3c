"""Tags to suggest for a post, and tags that are related to a tag."""

from typing import Any

import numpy as np
import pyarrow as pa

from folkrec.core import arrow
from folkrec.core.arguments import PathLike, list_length
from folkrec.core.indexing import rising_order
from folkrec.core.profiles import Profiles
from folkrec.core.ranking import Ranking
from folkrec.core.settings import Settings
from folkrec.files.outputs import Output
from folkrec.files.tabular import format_of, write_table
from folkrec.query import likeness, naming, spelling
from folkrec.query.handles import Source, view_of
from folkrec.query.recommending import Row, ranked_rows
from folkrec.query.vectors import Vector
from folkrec.runtime.progress import Reporter
from folkrec.tensor.stored import Tensor


def suggest_tags(store: Source, user: Any = None, item: Any = None, *, n: int = 5, unknown: str = "error") -> list[Row]:
    """Tags that `user` is likely to give `item`, as rows with ``rank, tag, score, source``.

    Either may be left out or, with ``unknown="fallback"``, be new. Tags already on the user's post are skipped.
    """
    from folkrec.methods.tagging.base import Asked
    from folkrec.methods.tagging.suggester import Suggester

    view, n = view_of(store), list_length(n)
    tensor, profile, items = view.tensor, Profiles.blank(1), np.full(1, -1, np.int32)
    find = naming.finder(unknown)
    if item is not None:
        items = find(tensor, "item", [item])
    if user is not None:
        profile = view.users([user], required=naming.is_strict(unknown)).profile(tensor, 0)
    given = profile.tags[profile.per_assignment(profile.posts.indices == items[0])]
    suggester = view.snapshot.held("tag method", lambda: Suggester(Settings()))
    (tags,), (scores,) = suggester.suggest(tensor, Asked(profile, np.zeros(1, np.int32), items), n + len(given))
    kept = np.flatnonzero((tags[:, None] != given).all(axis=1))[:n]
    return ranked_rows(tensor, "tag", Ranking(tags[None, kept], scores[None, kept]))


def related_tags(
    store: Source,
    tag: Any = None,
    *,
    n: int = 10,
    save_aliases: PathLike | None = None,
    force: bool = False,
    quiet: bool = False,
) -> list[Row]:
    """The tags that go with `tag`, as rows with ``rank, tag, score, source``.

    Its other spellings come first, with ``source="spelling"``. The score is the cosine on the tags' items, lowered for
    rare tags. Without a `tag`, the rows are the proposals for all tags, with ``spelling, tag, items``.

    Parameters
    ----------
    save_aliases
        A file for the proposals, which ``tag_aliases`` reads.
    """
    tensor, n = view_of(store).tensor, list_length(n)
    index = None if tag is None else int(naming.require(tensor, "tag", [tag])[0])
    variants = spelling.variants(tensor, index)
    if save_aliases is not None:
        _save(tensor, variants, save_aliases, force, Reporter(quiet=quiet))
    if index is None:
        return _proposals(tensor, variants)
    scores = _together(tensor, index)
    spelt = np.setdiff1d(variants, index)
    others = scores.where(~np.isin(scores.indices, [index, *spelt]))
    best = np.r_[spelt[np.argsort(-scores.at(spelt), kind="stable")], others.first(n)][:n].astype(np.int32)
    rows = ranked_rows(tensor, "tag", Ranking(best[None], scores.at(best)[None]))
    return [row | {"source": "spelling"} for row in rows[: len(spelt)]] + rows[len(spelt) :]


def _together(tensor: Tensor, tag: int) -> Vector:
    """Of a tag with very many items, an even sample counts."""
    item_tags, sizes = tensor.transposes.item_tags, tensor.transposes.tag_items.lengths()
    items = tensor.transposes.tag_items.select(np.array([tag])).indices
    sample = items[:: int(item_tags.lengths()[items].sum()) // (4 * likeness.ENTRIES) + 1]
    tags = item_tags.select(sample).indices
    shared = Vector.summed(tags, np.ones(len(tags)))
    own = sizes[shared.indices]
    cosines = np.minimum(shared.values * len(items) / len(sample), own) / np.sqrt(own * float(len(items)))
    return Vector(shared.indices, cosines * shared.values / (shared.values + likeness.SHRINKAGE_POSTS))


def _proposals(tensor: Tensor, variants: np.ndarray) -> list[Row]:
    """Those that would change the most items come first."""
    sizes = tensor.transposes.tag_items.lengths()[variants[:, 0]]
    order = rising_order(-sizes)
    spellings, tags = (naming.describe(tensor, "tag", own) for own in variants[order].T)
    return [
        {**{key.replace("tag", "spelling"): value for key, value in own.items()}, **preferred, "items": size}
        for own, preferred, size in zip(spellings, tags, sizes[order].tolist(), strict=True)
    ]


def _save(tensor: Tensor, variants: np.ndarray, file: PathLike, force: bool, reporter: Reporter) -> None:
    format_of(file)
    output = Output(file, "aliases", tensor.snapshot.input_marks(), force, reporter.note)
    rows, names = _proposals(tensor, variants), ["spelling", "tag"]
    names += ["spelling_name", "tag_name"] * tensor.snapshot.holds("names/tag")
    if tensor.snapshot.holds("aliases/tag"):  # the file is to take the place of theirs
        spellings, tags = (tensor.snapshot.array(path).read() for path in ("aliases/ids/tag", "aliases/tag"))
        rows += [{"spelling": own, "tag": tag} for own, tag in zip(spellings, tags, strict=True)]
    table = pa.table({name: arrow.from_texts(row.get(name) or "" for row in rows) for name in names})
    write_table(output, table.schema, [table])
