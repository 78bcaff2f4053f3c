"""Private temporary folders. One that a killed process has left goes when the next is made beside it."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import locket

from folkrec.core.arguments import PathLike

_PREFIX, _SUFFIX = ".folkrec-", ".partial"
_LOCK, _WORK = "lock", "work"


@contextmanager
def temporary_folder(parent: PathLike | None = None) -> Iterator[Path]:
    """An empty folder below `parent`, or in the system's place for such."""
    parent = Path(parent or tempfile.gettempdir())
    for earlier in parent.glob(f"{_PREFIX}*{_SUFFIX}"):
        _remove_if_abandoned(earlier)
    folder = Path(tempfile.mkdtemp(_SUFFIX, _PREFIX, parent))
    try:
        with ExitStack() as held:
            with suppress(OSError):  # without locks, no folder is ever taken for abandoned
                held.enter_context(locket.lock_file(str(folder / _LOCK)))
            (folder / _WORK).mkdir()
            yield folder / _WORK
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _remove_if_abandoned(folder: Path) -> None:
    """Its maker takes the lock before there is any work, and the system frees it when the maker dies."""
    with suppress(OSError, locket.LockError):
        if not folder.is_symlink() and (folder / _WORK).is_dir():
            with locket.lock_file(str(folder / _LOCK), timeout=0):
                shutil.rmtree(folder)
