"""Where manifests are kept.

Each commit is a numbered Zarr group under `COMMITS`, which only one writer can create. The highest is the store's
state. The root's metadata is a copy of it, for plain Zarr to show and for mending a damaged commit from.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

from folkrec.core.errors import DamagedStoreError, InputError
from folkrec.store import format1
from folkrec.store.manifest import FORMAT, GROUP, Manifest
from folkrec.store.objects import Objects

ROOT = "zarr.json"
COMMITS = "_commits"
_DIGITS = 10


def latest(objects: Objects) -> Manifest:
    """The manifest that a reader goes by."""
    while True:
        root, listed = objects.find(ROOT), numbers(objects)
        if not listed and not _is_ours(root):
            raise no_store(objects)
        copy = _read(objects, root)
        if copy is None:
            raise _damaged(objects, ROOT, mendable=bool(listed))
        number = max([copy.commit, *listed])
        found = _commit(objects, number) if number else copy
        if found is not None:
            return found
        if numbers(objects) == listed:  # otherwise a writer removed it just now, having made newer ones
            raise _damaged(objects, key_of(number), mendable=True)


def recovered(objects: Objects) -> Manifest | None:
    """The newest sound manifest, for a writer to go on from, or None if there is no store."""
    root, listed = objects.find(ROOT), numbers(objects)
    if not listed and not _is_ours(root):
        return None
    sound = [*(_commit(objects, number) for number in reversed(listed)), _read(objects, root)]
    if not listed and sound == [None]:
        raise _damaged(objects, ROOT, mendable=False)
    return max(filter(None, sound), key=lambda manifest: manifest.commit, default=Manifest())


def faulty_documents(objects: Objects, manifest: Manifest) -> list[str]:
    """Those of the manifest's two files that do not say what it says, and the groups that Zarr could not open."""
    copies = {ROOT: _read(objects, objects.find(ROOT))}
    groups = manifest.groups()
    if manifest.format > 1:
        number = max([manifest.commit, *numbers(objects)])
        copies[key_of(number)] = _commit(objects, number)
        groups.add(COMMITS)
    faulty = [key for key, copy in copies.items() if copy is None or copy.checksum != manifest.checksum]
    return faulty + [key for group in sorted(groups) if not has_fields(objects, key := f"{group}/{ROOT}", GROUP)]


def has_fields(objects: Objects, key: str, expected: Mapping[str, Any]) -> bool:
    """Whether a JSON document has these fields, whatever else it has."""
    with suppress(ValueError, AttributeError):
        stored = json.loads(objects.find(key) or b"")
        return all(stored.get(name) == value for name, value in expected.items())
    return False


def numbers(objects: Objects) -> list[int]:
    return sorted(int(name) for name in objects.children(COMMITS) if len(name) == _DIGITS and name.isdecimal())


def folder_of(number: int) -> str:
    return f"{COMMITS}/{number:0{_DIGITS}}"


def key_of(number: int) -> str:
    return f"{folder_of(number)}/{ROOT}"


@lru_cache(maxsize=8)
def parsed(document: bytes) -> Manifest | None:
    """None if it is damaged. Of a later format, only the number is read. Callers share it, and never alter it."""
    try:
        attribute = json.loads(document)["attributes"]["folkrec"]
        if attribute["format"] > FORMAT:
            return Manifest(format=attribute["format"])
        return format1.converted(attribute) if attribute["format"] == 1 else Manifest.from_attribute(attribute)
    except (ValueError, KeyError, TypeError, AttributeError):
        return None


def no_store(objects: Objects) -> InputError:
    return InputError(f"{objects.location} is not a folkrec store. `folkrec run INPUT --out STORE` makes one.")


def _is_ours(root: bytes | None) -> bool:
    return root is not None and b'"folkrec"' in root


def _read(objects: Objects, document: bytes | None) -> Manifest | None:
    found = parsed(document or b"")
    if found is not None and found.format > FORMAT:
        raise InputError(
            f"{objects.location} has store format {found.format}, and this folkrec reads up to {FORMAT}. "
            "Upgrade folkrec."
        )
    return found


def _commit(objects: Objects, number: int) -> Manifest | None:
    found = _read(objects, objects.find(key_of(number)))
    return found if found is not None and found.commit == number else None


def _damaged(objects: Objects, key: str, *, mendable: bool) -> DamagedStoreError:
    remedy = "The `folkrec run` command that made the store mends it." if mendable else "Run again with a new `--out`."
    return DamagedStoreError(f"The manifest of {objects.location}, {key}, is missing or damaged. {remedy}")
