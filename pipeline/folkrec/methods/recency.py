"""Lets a method that knows nothing of time favour what is recent: in the user's posts, and in the item's."""

from functools import partial

import numpy as np
from pydantic import Field

from folkrec.core.csr import Csr, power
from folkrec.core.profiles import Profiles
from folkrec.core.settings import Section
from folkrec.core.sizes import Sizes
from folkrec.methods.base import Method
from folkrec.methods.timeline import Timeline, trends_of
from folkrec.runtime.budget import Cost
from folkrec.runtime.stage import Facts, Job, Stage
from folkrec.store.pieces import Bulk
from folkrec.store.snapshot import Snapshot
from folkrec.store.specs import Spec
from folkrec.tensor.stored import Tensor, block_bytes

_OLD_POST_WEIGHT = 0.02  # so that an idle user's posts still count


class RecencySettings(Section):
    half_life: float = Field(0.0, ge=0, le=1e6)  # as a share of all posts; zero ignores times


class Recency:
    def __init__(self, snapshot: Snapshot, name: str, half_life: float) -> None:
        sizes = Tensor.of(snapshot).sizes
        self.half_life = half_life if sizes.timed_posts else 0
        self.of_items = snapshot.array(_path(name)).whole() if self.half_life else np.ones(sizes.items, np.float32)

    def posts(self, profiles: Profiles) -> Csr:
        posts = profiles.weighted_posts
        if not self.half_life:
            return posts
        return posts.with_values(posts.values * (_OLD_POST_WEIGHT + 2 ** (profiles.ages.values / -self.half_life)))


def stages(method: Method, tensor: Stage) -> tuple[Stage, ...]:
    """It is apart from the model's, which a sweep of the half-life then reuses."""
    if not (half_life := method.options.half_life):
        return ()
    arrays = {_path(method.name): Spec("item", "float32", "the mean weight of the item's posts, by their ages")}
    declared = {"name": _path(method.name), "arrays": arrays, "settings": method.options.flat("half_life")}
    return (method.stage(partial(_build, half_life), _cost, tensor, **declared),)


def timeless_settings(options: RecencySettings) -> dict[str, object]:
    return options.flat(*type(options).model_fields.keys() - {"half_life"})


def _path(name: str) -> str:
    return f"{name}/recency"


def _cost(sizes: Sizes) -> Cost:
    size = {"weights": 4 * sizes.items}
    task = {"a tile": block_bytes(sizes, 30), "each item's trend": 40 * sizes.items}
    return Cost(task=task, stored=size, scratch=size, seconds={"summing": 3e-8 * sizes.posts})


def _build(half_life: float, job: Job) -> Facts:
    tensor = Tensor.of(job.snapshot)
    if not tensor.sizes.timed_posts:
        return {"notes": ["The data has no times, so a half-life changes nothing."]}
    job.publish({job.stage.name: job.one("sum", partial(_mean_weights, tensor), half_life)})
    return {}


def _mean_weights(tensor: Tensor, half_life: float) -> Bulk:
    sums = trends_of(Timeline(tensor.post_ages), tensor.sizes.items, [half_life]).sums[:, 0]
    return Bulk(np.float32(_OLD_POST_WEIGHT) + sums * power(tensor.counts("item_posts"), -1))
