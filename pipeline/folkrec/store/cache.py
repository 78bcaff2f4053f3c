"""What one reader keeps of what it has read. A snapshot has a cache, and the snapshots of a run share one."""

import threading
import uuid
from collections import Counter, OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import numpy as np

T = TypeVar("T")
QUERY_BYTES = 1 << 30  # the capacity outside a run, which sets its own from the memory budget
ASKED_OFTEN = 3  # times, from which on a reader is taken to stay, and to gain by holding an array whole


class Cache:
    """Safe for threads. Keys name content, and callers never write to what they get.

    A cache travels with a task as a name alone. In the worker, all that bear the name share one twin.
    """

    def __init__(self, capacity_bytes: int = QUERY_BYTES) -> None:
        self.capacity_bytes = capacity_bytes
        self.name = uuid.uuid4().hex
        self._kept: OrderedDict[Hashable, tuple[np.ndarray, int]] = OrderedDict()
        self._kept_bytes = 0
        self._held: dict[Hashable, Any] = {}
        self._asked: Counter[Hashable] | None = Counter()  # none in a run, whose tasks say what they keep
        self._alive: WeakValueDictionary[Hashable, np.ndarray] = WeakValueDictionary()
        self._loading: WeakValueDictionary[Hashable, Any] = WeakValueDictionary()
        self._lock = threading.Lock()

    def get(self, key: Hashable, load: Callable[[], np.ndarray]) -> np.ndarray:
        """An array, kept while there is room. One that anybody still holds is never loaded a second time."""
        if (array := self.peek(key)) is not None:
            return array
        with self._turn(key):
            array = self._alive.get(key)
            if array is None:
                array = self._alive[key] = load()
        with self._lock:
            if key not in self._kept:
                size = array.nbytes + (sum(map(str.__sizeof__, array)) if array.dtype == object else 0)
                self._kept[key] = array, size
                self._kept_bytes += size
            self._kept.move_to_end(key)
            self._trim()
        return array

    def peek(self, key: Hashable) -> np.ndarray | None:
        """The array, if it is kept."""
        try:  # each step is atomic, so this needs no lock
            self._kept.move_to_end(key)
            return self._kept[key][0]
        except KeyError:
            return None

    def is_worth_keeping(self, key: Hashable, size: int) -> bool:
        """Whether queries keep coming back to something, and it fits without anything having to make room."""
        if self._asked is None:
            return False
        self._asked[key] += 1
        return self._asked[key] >= ASKED_OFTEN and self.has_room(size)

    def has_room(self, size: int) -> bool:
        return self._kept_bytes + size <= self.capacity_bytes

    def held(self, key: Hashable, load: Callable[[], T]) -> T:
        """Anything, loaded once and kept until `clear`. Cost estimates count it as resident."""
        held = self._held
        if key not in held:
            with self._turn(key):
                if key not in held:
                    held[key] = load()
        return held[key]

    def resize(self, capacity_bytes: int) -> None:
        with self._lock:
            self.capacity_bytes, self._asked = capacity_bytes, None
            self._trim()

    def clear(self) -> None:
        """Let go of everything. So do the twins, when the next task reaches them."""
        with self._lock:
            self.name = uuid.uuid4().hex
            self._held, self._kept, self._kept_bytes = {}, OrderedDict(), 0

    def _turn(self, key: Hashable) -> Any:
        with self._lock:
            return self._loading.setdefault(key, threading.RLock())

    def _trim(self) -> None:
        while self._kept_bytes > self.capacity_bytes:
            _, (_, size) = self._kept.popitem(last=False)
            self._kept_bytes -= size

    def __reduce__(self) -> tuple[Any, ...]:
        return _twin, (self.name, self.capacity_bytes)


_twins: dict[str, Cache] = {}  # the latest alone, so that a worker never holds more than one share
_twins_lock = threading.RLock()


def _twin(name: str, capacity_bytes: int) -> Cache:
    with _twins_lock:
        if name not in _twins:
            drop_twins()
            _twins[name] = Cache(capacity_bytes)
            _twins[name].name = name
        _twins[name].resize(max(capacity_bytes, _twins[name].capacity_bytes))  # it grows as stages join each other
        return _twins[name]


def drop_twins() -> None:
    """Free what tasks have cached in this process."""
    with _twins_lock:
        while _twins:
            _twins.popitem()[1].clear()
