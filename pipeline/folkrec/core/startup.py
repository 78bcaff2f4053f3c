"""For the processes that are folkrec's own: the command's, and the workers that it starts."""

import atexit
import gc

_IMPORTED_OBJECTS = 200_000


def spare_the_collector() -> None:
    """The imports make many objects and no garbage, and at exit nothing needs collecting."""
    gc.set_threshold(_IMPORTED_OBJECTS)
    atexit.register(gc.freeze)
