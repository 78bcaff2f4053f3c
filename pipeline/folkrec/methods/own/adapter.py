"""Makes a `Method` of a class with `fit` and `score`. Its settings are its constructor's arguments."""

import inspect
import pickle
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
_SEED = "seed"  # an argument with this name gets the run's, unless it is set
_GENERATORS = np.random.Generator | np.random.RandomState  # drawing from one is not learning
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
    passing: ClassVar[str | None]  # new each time that a class is passed, since nothing tells whether it was edited
    scores_all_items = True

    def __reduce__(self) -> tuple[Any, ...]:
        return _arrived, (self.kind, self.name, self.passing, self.settings())

    @property
    def identity(self) -> list[Any]:
        """See `runtime.identity`."""
        return [self.name, self.passing, self.settings()]

    def stages(self, tensor: Stage, transposes: Stage) -> tuple[Stage, ...]:
        return (self.stage(self._build, _fitting_cost, tensor, transposes, adjustable={"passing": self.passing}),)

    def cost(self, sizes: Sizes) -> Cost:
        return Cost(
            task={"scores": 40 * min(max(CELLS_AT_ONCE, sizes.items), sizes.users * sizes.items)},
            resident={"the model": _MODEL_BYTES * (sizes.users + sizes.items)},
            seconds={"scoring": 5e-9 * sizes.users * sizes.items},
        )

    def load(self, snapshot: Snapshot) -> OwnScorer:
        fitted = self._unfitted()
        for name, value in state.restored(snapshot, self.name).items():
            object.__setattr__(fitted, name, value)
        return OwnScorer(snapshot, self.name, fitted)

    def explain(self, scorer: OwnScorer, profile: Profiles, items: np.ndarray) -> list[list[Reason]]:
        return [[Reason(self.name, score)] for score in next(scorer.scores(profile))[items].tolist()]

    def _unfitted(self) -> Any:
        arguments = dict(self.options)
        if self.is_random and arguments[_SEED] is None:
            arguments[_SEED] = self.seed
        return self.kind(**arguments)

    def _build(self, job: Job) -> Facts:
        learnt = job.one("fit", self._fitted, Tensor.of(job.snapshot))
        job.declare(learnt.specs())
        job.publish(learnt.arrays)
        return {"attributes": learnt.attributes}

    def _fitted(self, tensor: Tensor) -> State:
        model = self._unfitted()
        before = {name: _content(value) for name, value in _attributes(model).items()}
        model.fit(Data(tensor))
        learnt = {
            name: value
            for name, value in _attributes(model).items()
            if name not in before or not (isinstance(value, _GENERATORS) or _content(value) == before[name])
        }
        return state.state_of(self.name, learnt)


def adapted(kind: type, name: str, passing: str | None = None) -> type[Own]:
    if not _NAME.fullmatch(name):
        raise InputError(f"{name!r} cannot name a method. Give the class a name of small letters, digits, _ and -.")
    if missing := [own for own in ("fit", "score") if not callable(getattr(kind, own, None))]:
        raise InputError(f"{kind.__name__} has no {missing[0]}. A method is a class with fit(data) and score(users).")
    arguments = _arguments(kind)
    fields: dict[str, Any] = {key: _field(name, own) for key, own in arguments.items()}
    section: Any = create_model("Settings", __base__=type("Named", (Section,), {"section": name}), **fields)
    members = {"name": name, "section": section, "kind": kind, "passing": passing, "is_random": _SEED in arguments}
    return type(kind.__name__, (Own,), members | {"version": getattr(kind, "version", 1)})


def settings_of(instance: Any, name: str) -> dict[str, Any]:
    """What an instance was made with, which it keeps under the arguments' names."""
    kind, arguments = type(instance), _arguments(type(instance))
    found = {key: getattr(instance, key) for key in arguments if hasattr(instance, key)}
    again = kind(**found)
    if lost := [key for key in arguments if key not in found or getattr(again, key) != found[key]]:
        raise InputError(f"{name} does not keep its argument {lost[0]}, unchanged, as self.{lost[0]}. Pass its class.")
    if _SEED in found and found[_SEED] == arguments[_SEED].default:
        del found[_SEED]
    return {f"{name}.{key}": value for key, value in found.items()}


def _attributes(instance: Any) -> dict[str, Any]:
    """Those in slots too."""
    found: Any = object.__getstate__(instance)
    parts = found if isinstance(found, tuple) else [found]
    return {name: value for part in parts if part for name, value in part.items()}


def _content(value: Any) -> object:
    """Equal at two times only if the value has not changed, even within."""
    try:
        return pickle.dumps(value)
    except (pickle.PicklingError, TypeError, AttributeError):
        return object()


def _arguments(kind: type) -> dict[str, inspect.Parameter]:
    parameters = inspect.signature(kind, eval_str=True).parameters
    return {key: own for key, own in parameters.items() if own.kind not in (own.VAR_POSITIONAL, own.VAR_KEYWORD)}


def _field(method: str, argument: inspect.Parameter) -> tuple[Any, Any]:
    """Its type turns the text of ``--set`` into a value."""
    default = argument.default
    if argument.name == _SEED:
        return int | None, None
    if hasattr(Section, argument.name) or argument.name.startswith("_"):
        raise InputError(f"{method}: no setting can be called {argument.name}. Rename the argument.")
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


def _arrived(kind: type, name: str, passing: str | None, settings: dict[str, Any]) -> Own:
    return adapted(kind, name, passing)(Settings(settings))
