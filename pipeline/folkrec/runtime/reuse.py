"""Whether what a store holds is what a stage would build.

Settings are compared one by one and never through a hash, so that an option which a later release adds leaves
earlier results as they are.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NoReturn

from folkrec.core.errors import DamagedStoreError, InputError
from folkrec.runtime.stage import Stage
from folkrec.store.manifest import Record
from folkrec.store.snapshot import Snapshot


def fingerprint(stage: Stage, snapshot: Snapshot) -> str:
    """The name of the stage's result: the stored one's if that is the same, and else a hash of all that shapes it."""
    needs = {need.name: fingerprint(need, snapshot) for need in stage.needs}
    record = snapshot.stages.get(stage.name)
    if record and record.fingerprint and record.version == stage.version:
        same_needs = needs == {name: snapshot.stages[name].fingerprint for name in record.needs}
        if same_needs and not _differences(stage, record, {**stage.settings, **stage.adjustable}):
            return record.fingerprint
    parts = [stage.name, stage.version, stage.settings, stage.adjustable, list(needs.values())]
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:24]


def is_current(stage: Stage, snapshot: Snapshot) -> bool:
    return snapshot.has(stage.name) and not would_replace(stage, snapshot)


def would_replace(stage: Stage, snapshot: Snapshot) -> bool:
    """Whether the store has something else under the stage's name, finished or not."""
    return stage.name in snapshot.stages and snapshot.stages[stage.name].fingerprint != fingerprint(stage, snapshot)


def as_stored(name: str, snapshot: Snapshot) -> Stage:
    """A complete stage for others to be built on. It cannot be built again itself."""

    def refuse(_: object) -> NoReturn:
        raise DamagedStoreError(f"The {name} stage of {snapshot.location} is damaged. Repeat its `folkrec run`.")

    record = snapshot.record(name)
    needs = tuple(as_stored(need, snapshot) for need in record.needs)
    return Stage(name, refuse, refuse, needs, settings=record.settings, version=record.version)


def refuse_other_versions(stages: Sequence[Stage], snapshot: Snapshot) -> None:
    refuse_later_versions(stages, snapshot)
    for stage in _with_results(stages, snapshot):
        if snapshot.stages[stage.name].version < stage.version:
            remedy = f"`folkrec upgrade {snapshot.location}` redoes it, and so does `run --force`."
            raise _other_version(stage, snapshot, remedy)


def refuse_later_versions(stages: Sequence[Stage], snapshot: Snapshot) -> None:
    for stage in _with_results(stages, snapshot):
        if snapshot.stages[stage.name].version > stage.version:
            raise _other_version(stage, snapshot, "Upgrade folkrec.")


def _other_version(stage: Stage, snapshot: Snapshot, remedy: str) -> InputError:
    return InputError(
        f"The {stage.name} stage of {snapshot.location} was made by version {snapshot.stages[stage.name].version} "
        f"of its algorithm, and this folkrec has version {stage.version}. {remedy}"
    )


def refuse_other_settings(stages: Sequence[Stage], snapshot: Snapshot) -> None:
    changes, changed = {}, set()
    for stage in _with_results(stages, snapshot):
        for key, old in _differences(stage, snapshot.stages[stage.name], stage.settings).items():
            changed.add(stage.name)
            changes[key] = stage.labels.get(key, f"{key} ({old}, now {stage.settings[key]})")
    if changes:
        lost = ", ".join(sorted(snapshot.manifest.dependents(changed) - {stage.name for stage in stages}))
        lost = lost and f" and deletes {lost}"
        raise InputError(
            f"{snapshot.location} was made otherwise. What differs: {'; '.join(changes.values())}. "
            f"Use another `--out`, or `--force`, which replaces the affected results in place{lost}."
        )


def _with_results(stages: Iterable[Stage], snapshot: Snapshot) -> list[Stage]:
    """Those whose replacement would cost the user a finished result, their own or one that was built on them."""
    stored = (stage for stage in stages if stage.name in snapshot.stages)
    return [stage for stage in stored if any(map(snapshot.has, snapshot.manifest.dependents([stage.name])))]


def _differences(stage: Stage, record: Record, wanted: Mapping[str, Any]) -> dict[str, Any]:
    """The stored value of each setting that is wanted otherwise."""
    stored = {**stage.defaults, **record.settings}
    return {key: stored.get(key) for key, value in json.loads(json.dumps(wanted)).items() if stored.get(key) != value}
