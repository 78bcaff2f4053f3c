"""Makes a `Method` of a class with `fit` and `score`. Its settings are its constructor's arguments."""

import inspect
import re
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
import scipy.sparse as sp
from pydantic import create_model

from folkrec.core.errors import InputError
from folkrec.core.profiles import Profiles
from folkrec.core.settings import Section, Settings
from folkrec.core.sizes import Sizes
from folkrec.methods.base import Method, Reason
from folkrec.methods.own import state
from folkrec.methods.own.data import Data, Users
from folkrec.methods.own.state import State
from folkrec.methods.tiled import CELLS_AT_ONCE, NO_SCORE, Tile, TiledScorer
from folkrec.runtime.budget import Cost
from folkrec.runtime.stage import Facts, Job, Stage
from folkrec.store.snapshot import Snapshot
from folkrec.tensor.stored import Tensor

_NAME = re.compile(r"[a-z][a-z0-9_-]{0,63}")
_SEED = "seed"  # an argument with this name gets the run's
_MOST_USERS_AT_ONCE = 256
_MODEL_BYTES = 1024  # for each user and item: a guess, as of 256 factors


class OwnScorer(TiledScorer):
    floor = NO_SCORE

    def __init__(self, snapshot: Snapshot, name: str, fitted: Any) -> None:
        super().__init__(snapshot)
        self.name, self.fitted = name, fitted
        self.items = np.arange(self.tensor.sizes.items, dtype=np.int32)
        self.users_at_once = int(np.clip(CELLS_AT_ONCE // len(self.items), 1, _MOST_USERS_AT_ONCE))

    def tiles(self, profiles: Profiles) -> Iterator[Tile]:
        scores, shape = self.fitted.score(Users(self.tensor, profiles)), (len(profiles), len(self.items))
        if np.shape(scores) not in (shape, shape[1:]):
            raise InputError(f"{self.name}: score gave the shape {np.shape(scores)}, and (users, items) is {shape}.")
        if sp.issparse(scores):
            scores = scores.toarray()
            scores = np.where(scores == 0, np.nan, scores)
        scores = np.asarray(scores)
        scores = np.fmax(scores, NO_SCORE, dtype=np.float32 if scores.dtype == np.float32 else float)
        if scores.max() == np.inf:
            raise InputError(f"{self.name}: score gave an infinite score.")
        yield Tile(self.items, np.asfortranarray(np.broadcast_to(scores, shape).T))


class Own(Method[Section, OwnScorer]):
    kind: ClassVar[type]
    code: ClassVar[str | None]  # its digest, where no version number can be relied on
    scores_all_items = True

    def __reduce__(self) -> tuple[Any, ...]:
        return _arrived, (self.kind, self.name, self.code, self.settings())

    @property
    def identity(self) -> list[Any]:
        """See `runtime.identity`."""
        return [self.name, self.code, self.settings()]

    def stages(self, tensor: Stage, transposes: Stage) -> tuple[Stage, ...]:
        return (self.stage(self._build, _fitting_cost, tensor, transposes, adjustable={"code": self.code}),)

    def cost(self, sizes: Sizes) -> Cost:
        return Cost(
            task={"scores": 40 * min(max(CELLS_AT_ONCE, sizes.items), sizes.users * sizes.items)},
            resident={"the model": _MODEL_BYTES * (sizes.users + sizes.items)},
            seconds={"scoring": 5e-9 * sizes.users * sizes.items},
        )

    def load(self, snapshot: Snapshot) -> OwnScorer:
        fitted_by = snapshot.record(self.name).settings["code"]
        if self.code and fitted_by and self.code != fitted_by:
            raise InputError(f"{self.name} has changed since it was fitted in {snapshot.location}. Run it again.")
        fitted = self._unfitted()
        vars(fitted).update(state.restored(snapshot, self.name))
        return OwnScorer(snapshot, self.name, fitted)

    def explain(self, scorer: OwnScorer, profile: Profiles, items: np.ndarray) -> list[list[Reason]]:
        return [[Reason(self.name, score)] for score in next(scorer.scores(profile))[items].tolist()]

    def _unfitted(self) -> Any:
        return self.kind(**dict(self.options), **({_SEED: self.seed} if self.is_random else {}))

    def _build(self, job: Job) -> Facts:
        learnt = job.one("fit", self._fitted, Tensor.of(job.snapshot))
        job.declare(learnt.specs())
        job.publish(learnt.arrays)
        return {"attributes": learnt.attributes}

    def _fitted(self, tensor: Tensor) -> State:
        model = self._unfitted()
        given = {name: value for name, value in vars(model).items() if name in type(self.options).model_fields}
        model.fit(Data(tensor))
        learnt = {name: value for name, value in vars(model).items() if given.get(name, model) is not value}
        return state.state_of(self.name, learnt)


def adapted(kind: type, name: str, code: str | None = None) -> type[Own]:
    if not _NAME.fullmatch(name):
        raise InputError(f"{name!r} cannot name a method. Give the class a name of small letters, digits, _ and -.")
    if missing := [own for own in ("fit", "score") if not callable(getattr(kind, own, None))]:
        raise InputError(f"{kind.__name__} has no {missing[0]}. A method is a class with fit(data) and score(users).")
    arguments = _arguments(kind)
    fields: dict[str, Any] = {key: _field(name, own) for key, own in arguments.items() if key != _SEED}
    section: Any = create_model("Settings", __base__=type("Named", (Section,), {"section": name}), **fields)
    members = {"name": name, "section": section, "kind": kind, "code": code, "is_random": _SEED in arguments}
    return type(kind.__name__, (Own,), members | {"version": getattr(kind, "version", 1)})


def settings_of(instance: Any, name: str) -> dict[str, Any]:
    """What an instance was made with, which it keeps under the arguments' names."""
    try:
        found = {key: getattr(instance, key) for key in _arguments(type(instance))}
    except AttributeError as error:
        raise InputError(f"{name} does not keep its argument {error.name} as self.{error.name}.") from None
    return {key if key == _SEED else f"{name}.{key}": value for key, value in found.items()}


def _arguments(kind: type) -> dict[str, inspect.Parameter]:
    parameters = inspect.signature(kind).parameters
    return {key: own for key, own in parameters.items() if own.kind not in (own.VAR_POSITIONAL, own.VAR_KEYWORD)}


def _field(method: str, argument: inspect.Parameter) -> tuple[Any, Any]:
    """Its type turns the text of ``--set`` into a value."""
    default = argument.default
    if not isinstance(default, bool | int | float | str | None):
        raise InputError(f"{method}: the argument {argument.name} needs a default that is a number, a truth or text.")
    if argument.annotation is not argument.empty:
        return argument.annotation, default
    if default is None:
        return int | float | None, default
    return (int | float if type(default) is int else type(default)), default


def _fitting_cost(sizes: Sizes) -> Cost:
    model = {"the model": _MODEL_BYTES * (sizes.users + sizes.items)}
    return Cost(task={"the data": 40 * (sizes.posts + sizes.assignments), **model}, stored=model, scratch=model)


def _arrived(kind: type, name: str, code: str | None, settings: dict[str, Any]) -> Own:
    return adapted(kind, name, code)(Settings(settings))
