"""Makes a site's next night beside the current one, checks it, and switches to it."""

import time
from dataclasses import replace
from typing import Any

from folkrec.api import running
from folkrec.api.night_export import EXPORTED_AT, exporting, refresh_export
from folkrec.api.night_input import Order, begun, save_names, with_removed
from folkrec.core.errors import DamagedStoreError, InputError
from folkrec.query.comparing import compare
from folkrec.query.inspecting import damage_in
from folkrec.runtime.progress import Reporter
from folkrec.site.folder import STORE, Night, Site
from folkrec.store.fence import Fence
from folkrec.store.snapshot import Snapshot
from folkrec.tensor.stored import Tensor

MOST_LOST = 0.25  # of each of the `_GUARDED`, before a night is refused
_GUARDED = ("users", "posts", "assignments", "personal_lists")


def make_night(site: Site, order: Order, fence: Fence) -> dict[str, Any]:
    """The caller holds the site's lease. A try that was stopped or refused is continued."""
    started = time.perf_counter()
    site.journal.create()
    current = site.night(name) if (name := site.current()) else None
    if current and not current.recipe:  # from now on, a night without a record is no longer taken for the one before
        site.save(current := replace(current, follows=site.previous(current)), fence)
    night, request = begun(site, order, current, fence)
    with request.pipeline(site.path(night.name, STORE)) as pipeline:
        stages = running.build(request, pipeline, request.bad_rows())
        site.save(night := with_removed(site, night, request), fence)
    save_names(night, request, fence)
    store, reporter = site.path(night.name, STORE), request.reporter
    if damaged := damage_in(Snapshot.open(store), reporter):
        raise DamagedStoreError(f"{damaged[0]} in {store} is damaged. The same command mends it.")
    comparison = _compared(site, current, store, order, reporter)
    fence.delete_file(f"{night.name}/{EXPORTED_AT}")  # that of an earlier try
    with exporting(site):
        refresh_export(site, night.name, memory=request.given.get("memory"))
        site.switch(night.name, fence)
    holds_forgotten = current and current.position < site.journal.state().erasures_at <= night.position
    site.keep_only({night.name, None if holds_forgotten else night.follows}, fence)
    if holds_forgotten:
        site.journal.database.compact()
    return {
        "site": site.location,
        "night": night.name,
        "store": store,
        "counts": Tensor.of(Snapshot.open(store)).sizes.counts(),
        "stages": stages,
        "comparison": comparison,
        "notes": reporter.notes,
        "seconds": time.perf_counter() - started,
    }


def _compared(site: Site, current: Night | None, store: str, order: Order, reporter: Reporter) -> dict[str, Any] | None:
    if current is None:
        return None
    try:
        found = compare(site.path(current.name, STORE), store)
    except (DamagedStoreError, InputError) as error:
        if not order.accept:
            raise InputError(
                f"{error.message} The new night cannot be compared with it, so it needs `--accept`."
            ) from None
        reporter.note("The new night could not be compared with the current one.")
        return None
    old, new = found["old"], found["new"]
    lost = [name for name in _GUARDED if new[name] < (1 - MOST_LOST) * old[name]]
    if lost and not order.accept:
        figures = ", ".join(f"{name.replace('_', ' ')} from {old[name]:,} to {new[name]:,}" for name in lost)
        raise InputError(
            f"The new night is refused, and the current one stays. It has fallen in {figures}. "
            "If that is right, repeat the command with `--accept`: the work is kept."
        )
    return found
