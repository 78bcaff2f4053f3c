"""A part of one user's reconstruction, for the explorer's heat map."""

from itertools import groupby
from typing import Any

import numpy as np

from folkrec.core.errors import InputError
from folkrec.core.indexing import falling_order
from folkrec.core.profiles import Profiles
from folkrec.methods.lowrank.settings import TensorSettings
from folkrec.query import naming
from folkrec.query.inspecting import model_in
from folkrec.query.views import View

_POSTED, _CANDIDATES, _TAGS = 8, 12, 16  # the last of each of two kinds
_SHADES = 8


def heat_map(view: View, profile: Profiles, posted: np.ndarray) -> dict[str, Any] | None:
    """Some of the user's items and candidates, by their own and their preferred tags. None without a tensor model."""
    try:
        factors = model_in(view.snapshot)
    except InputError:
        return None

    def stored(name: str) -> np.ndarray:
        path = f"{factors.name}/{name}"
        found = view.snapshot.array(path).gather(profile.users)[0] if view.snapshot.holds(path) else np.empty(0, int)
        return found[found >= 0]

    candidates = np.setdiff1d(stored("candidates"), profile.posts.indices, assume_unique=True)
    candidates = (candidates if view.unblocked is None else candidates[view.unblocked[candidates]])[:_CANDIDATES]
    items = np.r_[posted[:_POSTED], candidates].astype(np.int64)
    own_tags = profile.user_tags.indices[falling_order(profile.user_tags.values.copy())]
    tags = np.union1d(own_tags[:_TAGS], stored("tag_preferences")[:_TAGS]).astype(np.int64)
    if not len(items) or not len(tags):
        return None
    cells = factors.cells(profile.users, items, tags)[0]
    shades = np.ceil(_SHADES * np.maximum(cells, 0) / max(cells.max(), 1e-30)).astype(int)
    given = set(zip(profile.per_assignment(profile.posts.indices).tolist(), profile.tags.tolist(), strict=True))
    stripes = (tags // _stripe_width(view, factors.name)).tolist()
    starts = np.diff(stripes, prepend=-1) > 0
    rows = [
        {
            "item": label,
            "is_posted": row < min(len(posted), _POSTED),
            "cells": [
                {
                    "value": float(cells[row, k]),
                    "shade": shades[row, k],
                    "is_given": (item, tag) in given,
                    "starts": starts[k],
                }
                for k, tag in enumerate(tags.tolist())
            ],
        }
        for row, (item, label) in enumerate(
            zip(items.tolist(), naming.describe(view.tensor, "item", items), strict=True)
        )
    ]
    return {
        "model": factors.name,
        "largest": float(cells.max()),
        "stripes": [{"number": number, "width": len(list(own))} for number, own in groupby(stripes)],
        "tags": [
            label | {"starts": own}
            for label, own in zip(naming.describe(view.tensor, "tag", tags), starts, strict=True)
        ],
        "rows": rows,
    }


def _stripe_width(view: View, model: str) -> int:
    settings = (own.settings for name, own in view.snapshot.stages.items() if name.startswith(model))
    return next(
        (own["tensor.stripe"] for own in settings if "tensor.stripe" in own), TensorSettings.defaults()["tensor.stripe"]
    )
