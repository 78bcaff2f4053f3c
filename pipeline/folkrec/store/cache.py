"""The bounded cache of what a process has read from stores, shared by its threads."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

IDLE_BYTES = 1 << 30  # the capacity outside a run, which sets its own from the memory budget


class Cache:
    """Least recently used arrays go first. One that a task still holds is never loaded a second time."""

    def __init__(self) -> None:
        self.capacity_bytes = IDLE_BYTES
        self._kept: OrderedDict[Hashable, tuple[np.ndarray, int]] = OrderedDict()
        self._kept_bytes = 0
        self._alive: WeakValueDictionary[Hashable, np.ndarray] = WeakValueDictionary()
        self._loading: WeakValueDictionary[Hashable, Any] = WeakValueDictionary()
        self._lock = threading.Lock()

    def get(self, key: Hashable, load: Callable[[], np.ndarray]) -> np.ndarray:
        """The array under `key`, which must name its content. Callers never write to it."""
        with self._lock:
            loading = self._loading.setdefault(key, threading.RLock())
        with loading:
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

    def resize(self, capacity_bytes: int) -> None:
        with self._lock:
            self.capacity_bytes = capacity_bytes
            self._trim()

    def _trim(self) -> None:
        while self._kept_bytes > self.capacity_bytes:
            self._kept_bytes -= self._kept.popitem(last=False)[1][1]


CACHE = Cache()
