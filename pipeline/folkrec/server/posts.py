"""Posts that are sent over HTTP, by the rules of the input: what is recorded can never be a bad row later."""

import time
from collections.abc import Sequence

import numpy as np

from folkrec.core import arrow
from folkrec.core.errors import InputError
from folkrec.core.ids import ID_FORM, TAG_FORM
from folkrec.core.times import NO_TIME
from folkrec.files.times import times_of
from folkrec.query.views import View
from folkrec.server.parameters import Post
from folkrec.site.journal import Change
from folkrec.tensor.checking import id_faults


def as_changes(posts: Sequence[Post]) -> list[Change]:
    changes = [
        Change(ID_FORM.of(str(post.user)), ID_FORM.of(str(post.item)), [str(tag) for tag in post.tags], own_time)
        for post, own_time in zip(posts, _times(posts), strict=True)
    ]
    _check(changes)
    return changes


def as_deletion(view: View, user: str, item: str) -> Change:
    """As in a query, ``id:`` may stand before an id."""
    user, item = str(view.users([user], required=False).ids[0]), ID_FORM.of(item)
    sent = [own.item for own in view.journal.changes_of(user, view.position)] if view.journal else []
    if item not in sent and view.tensor.locate("item", [item])[0] < 0:
        item = ID_FORM.of(item.removeprefix("id:"))
    _check([change := Change(user, item, None, _now())])
    return change


def _now() -> int:
    return time.time_ns() // 1000


def _times(posts: Sequence[Post]) -> list[int]:
    """One that lies ahead is taken for now."""
    times = np.full(len(posts), _now())
    if given := [number for number, post in enumerate(posts) if post.time is not None]:
        found = times_of(arrow.from_texts(str(posts[number].time) for number in given))
        for place in np.flatnonzero(found.values == NO_TIME):
            raise InputError(f"Post {given[place] + 1}: its time cannot be read. Give Unix time or ISO 8601.")
        if found.example:
            raise InputError(f"A time such as {found.example!r} depends on the country. Give Unix time or ISO 8601.")
        times[given] = np.minimum(found.values, times[given])
    return times.tolist()


def _check(changes: Sequence[Change]) -> None:
    by_axis = {
        "user": [(number, own.user) for number, own in enumerate(changes)],
        "item": [(number, own.item) for number, own in enumerate(changes)],
        "tag": [(number, TAG_FORM.of(tag)) for number, own in enumerate(changes) for tag in own.tags or ()],
    }
    for axis, values in by_axis.items():
        for cause, spoilt in id_faults(axis, arrow.from_texts(text for _, text in values)):
            if spoilt.any():
                raise InputError(f"Post {values[int(spoilt.argmax())][0] + 1}: {cause}.")
