"""The commands that change a site."""

from dataclasses import replace
from typing import Any, Unpack

from folkrec.api import nights
from folkrec.api.night_export import exporting, refresh_export
from folkrec.api.night_input import Order
from folkrec.api.request import Options
from folkrec.core.arguments import PathLike, listed
from folkrec.core.errors import InputError
from folkrec.core.ids import ID_FORM, as_text
from folkrec.core.text import counted, listing
from folkrec.query.handles import unshared_view
from folkrec.query.item_lists import Matcher
from folkrec.query.views import View
from folkrec.runtime.progress import Reporter
from folkrec.site.folder import STORE, Site
from folkrec.store.lease import leased
from folkrec.store.snapshot import Snapshot
from folkrec.tensor.changes import Earlier
from folkrec.tensor.stored import Tensor


def publish(site: PathLike, inputs: Any = None, *, accept: bool = False, **options: Unpack[Options]) -> dict[str, Any]:
    """Make a store of all the input and the journal, and switch the site to it. The options are those of `run`.

    A night that has lost much of the current one is refused, unless `accept`.

    Returns
    -------
    dict
        What `run` returns, and ``site``, ``night`` and the `compare` with the night before, as ``comparison``.
    """
    place = Site(site)
    place.check_own()
    with leased(place.objects) as fence:
        return nights.make_night(place, Order(inputs, options, accept=accept), fence)


def update(
    site: PathLike, inputs: Any = None, *, remove: Any = None, accept: bool = False, **options: Unpack[Options]
) -> dict[str, Any]:
    """`publish` the current store's rows, less the pairs in `remove`, with these further inputs and the journal.

    Settings, methods and names are the current store's, unless they are given.
    """
    place = Site.required(site)
    with leased(place.objects) as fence:
        earlier = Earlier(Snapshot.open(place.path(place.current() or "", STORE)))
        if not earlier.log and earlier.tensor.record.settings.get("data.min_posts", 1) > 1:
            raise InputError(
                f"The current store of {site} has not kept the rows that its filter removed. "
                "`folkrec publish` all the input once, and updates can follow."
            )
        return nights.make_night(place, Order(inputs, options, goes_on=True, remove=remove, accept=accept), fence)


def forget(site: PathLike, user: Any, *, undo: bool = False, **options: Unpack[Options]) -> dict[str, Any]:
    """Erase one user or several, and keep them out of every later night. With `undo`, later input may have them.

    They get no answer from the first moment. When it returns, the site has one night, made without them.
    Returns ``users``, the number given, ``night`` and ``notes``.
    """
    place, reporter = Site.required(site), Reporter(quiet=options.get("quiet", False))
    users = _ids(user, "user")
    if undo:
        place.journal.set_forgotten([*users, *(own.removeprefix("id:") for own in users)], forgotten=False)
    else:
        mark_forgotten(place, unshared_view(site), users, reporter)
    _refresh_export(place)
    if not undo:
        _erase(place, options, reporter)
    return {"users": len(users), "night": place.current(), "undone": undo, "notes": reporter.notes}


def mark_forgotten(site: Site, view: View, user: Any, reporter: Reporter) -> None:
    users = view.users(_ids(user, "user"), required=False)
    ids = list(map(str, users.ids))
    site.journal.set_forgotten(ids, forgotten=True)
    if unknown := [own for k, own in enumerate(ids) if users.indices[k] < 0 and k not in users.fresh]:
        reporter.note(f"The site has no lists for {listing(list(map(repr, unknown)))}. Check the spelling.")


def _erase(site: Site, options: Options, reporter: Reporter) -> None:
    with leased(site.objects, lambda: reporter.note("Waiting for the night that is being made.")) as fence:
        current = site.night(site.current() or "")
        if current.position < site.journal.state().erasures_at:
            earlier = Earlier(Snapshot.open(site.path(current.name, STORE)))
            unfiltered: Any = {} if earlier.log else {"min_posts": 1}  # its rows have passed the filter already
            try:
                nights.make_night(site, Order(None, options | unfiltered, goes_on=True, accept=True), fence)
            except InputError as error:
                raise InputError(
                    f"They get no answers, but are not yet erased, since no night can be made without them: "
                    f"{error.message} A `folkrec update` or `folkrec publish` that succeeds erases them."
                ) from None
        site.keep_only({site.current()}, fence)
        site.journal.database.compact()


def block(site: PathLike, item: Any, *, undo: bool = False, quiet: bool = False) -> dict[str, Any]:
    """Hide one item or several from every answer and from the site's export, in all nights to come.

    Returns ``items``, their ids, and ``blocked``, the ids of all that are blocked now.
    """
    place, reporter = Site.required(site), Reporter(quiet=quiet)
    ids = set_blocked(place, unshared_view(site).tensor, item, reporter, blocked=not undo)
    _refresh_export(place)
    return {"items": ids, "blocked": sorted(place.journal.blocks()), "undone": undo, "notes": reporter.notes}


def set_blocked(site: Site, tensor: Tensor, item: Any, reporter: Reporter, *, blocked: bool) -> list[str]:
    """Items are found as in a deny list. One that the store lacks is taken as typed, since it may yet be posted."""
    items = _ids(item, "item")
    already = [] if blocked else sorted(set(items).intersection(site.journal.blocks()))
    found = Matcher(tensor, every_case=True).typed("The list", [own for own in items if own not in already])
    if found.unknown:
        reporter.note(f"The current store lacks {counted(len(found.unknown), 'item')}, such as {found.unknown[0]!r}.")
    ids = [*already, *tensor.ids("item", found.items).tolist(), *(own.removeprefix("id:") for own in found.unknown)]
    site.journal.set_blocked(ids, blocked=blocked)
    return ids


def _refresh_export(site: Site) -> None:
    with exporting(site):
        refresh_export(site, site.current() or "")


def rollback(site: PathLike) -> dict[str, Any]:
    """Switch back to the night before. What the journal has recorded since still counts. Returns ``night``."""
    place = Site.required(site)
    with leased(place.objects) as fence:
        current = place.night(place.current() or "")
        if (previous := place.previous(current)) is None:
            raise InputError(f"{site} keeps no night before {current.name}.")
        place.save(replace(place.night(previous), follows=None), fence)
        place.save(replace(current, follows=previous, recipe=""), fence)
        with exporting(place):
            refresh_export(place, previous)
            place.switch(previous, fence)
    return {"site": place.location, "night": previous}


def _ids(given: Any, axis: str) -> list[str]:
    ids = list(dict.fromkeys(ID_FORM.of(as_text(value)) for value in listed(given)))
    if not ids or not all(ids):
        raise InputError(f"Name each {axis} with `--{axis}`. None may be blank.")
    return ids
