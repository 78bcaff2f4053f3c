"""What a site's next night is made of: the order, the journal, and what it inherits from the current one."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from folkrec.api.request import Options, Request, SiteInput
from folkrec.core import arrow
from folkrec.core.arguments import listed
from folkrec.core.forgetting import Forgotten
from folkrec.core.ids import ID_FORM
from folkrec.files.finding import Finder
from folkrec.files.frames import as_parquet, is_path
from folkrec.files.wanted import PAIR
from folkrec.files.whole import read_columns
from folkrec.methods.registry import LISTS, check_lasting
from folkrec.query.lists import stored_methods
from folkrec.site.folder import STORE, Night, Site
from folkrec.site.journal import Change, Journal
from folkrec.store.fence import Fence
from folkrec.store.objects import stamp_of
from folkrec.store.snapshot import Snapshot
from folkrec.tensor.changes import Changes, Earlier, Kind

_HOW_TO_RUN = ("workers", "memory", "cluster", "quiet", "force")  # options that change no result


@dataclass(frozen=True)
class Order:
    """What the next night is to be made of."""

    inputs: Any
    options: Options
    goes_on: bool = False  # whether it starts from the current night's rows and settings
    remove: Any = None
    accept: bool = False


def begun(site: Site, order: Order, current: Night | None, fence: Fence) -> tuple[Night, Request]:
    """The night to make, with nothing left of other tries."""
    position = site.journal.state().position  # before the forgotten are read, so that it never claims more of them
    forgotten, kept = site.journal.forgotten(), {current.name, current.follows} if current else set()
    night = Night(site.new_name(), position=position, recipe=_recipe(order, current, forgotten))
    if current:
        night = replace(night, follows=current.name, removed=current.removed)
    for tried in (site.night(name) for name in site.names() if name not in kept):
        if tried.recipe == night.recipe and tried.position >= site.journal.state().erasures_at:
            # A `publish` keeps its work by leaving later posts to the journal. An update is there to take them in.
            night = replace(night, name=tried.name, position=position if order.goes_on else tried.position)

    options: Any = dict(order.options)
    earlier, inherited, since = None, {}, 0
    if order.goes_on and current:
        snapshot = Snapshot.open(site.path(current.name, STORE))
        earlier, inherited, since = Earlier(snapshot), {**_settings_of(snapshot), **current.columns}, current.position
        options |= _inherited_names(site, current, snapshot, options)
        if options.get("tag_aliases") is None and snapshot.holds("aliases/tag"):
            spellings, tags = (arrow.from_texts(snapshot.array(f"aliases/{own}").read()) for own in ("ids/tag", "tag"))
            options["tag_aliases"] = pa.table({"spelling": spellings, "tag": tags})
    changes = Changes(earlier, _journal_tables(site.journal, night, since if earlier else None), forgotten)
    request = Request(order.inputs, options, SiteInput(changes, order.remove, inherited))
    for name in request.method_names:
        check_lasting(name)
    columns = {key: value for key, value in request.settings.values.items() if key.endswith("_column")}
    site.keep_only({night.name, *kept}, fence)
    site.save(night := replace(night, columns=columns), fence)
    return night, request


def _recipe(order: Order, current: Night | None, forgotten: Forgotten) -> str:
    """It is the same for a command that is repeated on the same files."""
    options = {name: value for name, value in order.options.items() if name not in _HOW_TO_RUN}
    inputs = order.inputs, order.remove, *map(options.get, ("posts", "seen", "item_tags", "tag_aliases"))
    given = [own for name in inputs for own in listed(name)]
    files = [(file.location, file.stamp) for path in filter(is_path, given) for file in Finder().files(path)]
    parts = [order.goes_on, current and current.name, forgotten.identity, options, files]
    return hashlib.sha256(json.dumps(parts, default=str, sort_keys=True).encode()).hexdigest()[:24]


def with_removed(site: Site, night: Night, request: Request) -> Night:
    """A post that was removed by a file must not come back from the journal with the next `publish`."""
    removed = list(night.removed)
    for own in request.dataset.inputs if site.journal.state().changes_at else ():
        if own.kind == Kind.REMOVE:
            columns = read_columns(own.reader)
            users, items = (map(ID_FORM.of, columns[axis].to_pylist()) for axis in PAIR)
            removed += site.journal.positions_of(zip(users, items, strict=True), night.position)
    return replace(night, removed=removed)


def _settings_of(snapshot: Snapshot) -> dict[str, Any]:
    methods = stored_methods(snapshot)
    records = [snapshot.record("tensor"), *(snapshot.record(f"{LISTS}/{name}") for name in reversed(methods))]
    settings = {key: value for own in records for key, value in own.settings.items() if "." in key or key == "seed"}
    n = snapshot.manifest.request.get("n", {}).get(methods[0], records[-1].settings["n"])
    return settings | {"method": methods, "n": n}


def _journal_tables(journal: Journal, night: Night, since: int | None) -> dict[Kind, pa.Table]:
    """`since` is the position of the store that the night goes on from, if there is one."""
    pages = {
        Kind.JOURNAL: journal.pages(since or 0, night.position, of_posts=True),
        Kind.UNPOSTED: journal.pages(0, night.position, of_posts=False),
    }
    if since is not None:
        pages[Kind.LATELY_UNPOSTED] = journal.pages(since, night.position, of_posts=False)
    removed = set(night.removed)
    tables = {
        kind: [_table([change for position, change in page.items() if position not in removed]) for page in own]
        for kind, own in pages.items()
    }
    return {kind: pa.concat_tables(own) for kind, own in tables.items() if own}


def _table(changes: Sequence[Change]) -> pa.Table:
    columns = {
        "user": arrow.from_texts(own.user for own in changes),
        "item": arrow.from_texts(own.item for own in changes),
        "tags": arrow.from_lists([own.tags or () for own in changes]),
        "time": arrow.from_numbers(np.array([own.time for own in changes], np.int64)).cast(pa.timestamp("us")),
    }
    return pa.table(columns)


def _names_key(night: Night, axis: str) -> str:
    return f"{night.name}/{axis}-names.parquet"


def save_names(night: Night, request: Request, fence: Fence) -> None:
    """All of them, since an update may bring the first post of an item that has a name already."""
    for axis, reader in request.names.items():
        fence.put(_names_key(night, axis), as_parquet(pa.table(read_columns(reader))).to_pybytes())


def _inherited_names(site: Site, night: Night, snapshot: Snapshot, options: Mapping[str, Any]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for axis in (own for own in ("item", "tag") if options.get(f"{own}_names") is None):
        if stamp_of(saved := site.path(_names_key(night, axis))):
            found[f"{axis}_names"] = saved
        elif snapshot.holds(f"names/{axis}"):
            ids, names = (arrow.from_texts(snapshot.array(f"{own}/{axis}").read()) for own in ("ids", "names"))
            found[f"{axis}_names"] = pa.table({"id": ids, "name": names})
    return found
