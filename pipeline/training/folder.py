"""Making sure that a folder is free for a run, or holds the very run that is asked for."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ...data.datasets.area import Area
from ...data.errors import InputError, some_of
from ...data.files.atomic import remove_abandoned_partials, visible_entries
from ...data.files.ownership import locked
from ...data.files.settings import differences
from ...data.store.store import first_shard_spec
from ...models.weights.runs import RECORD_FILE
from ..run.config import CommonConfig
from ..run.record import CHECKPOINT_FILE, FEATURES_FOLDER, FINETUNE_CHECKPOINT_FILE, WEIGHTS_FILE, RunRecord


@contextmanager
def claim_run(run: Path) -> Iterator[RunRecord | None]:
    """Lock the folder, and give its record if there is finished or resumable work to go with it."""
    others = [entry.name for entry in visible_entries(run) if entry.name != FEATURES_FOLDER]
    if others and RECORD_FILE not in others:
        raise InputError(f"{run}: already holds {some_of(others)}; train into a new or empty folder")
    with locked(run):
        remove_abandoned_partials(run, age_seconds=0)
        yield begun_run(run)


def begun_run(run: Path) -> RunRecord | None:
    """Return the folder's record if there is finished or resumable work to go with it."""
    if not (run / RECORD_FILE).exists():
        return None
    record = RunRecord.read(run)
    files = [WEIGHTS_FILE] if record.outcome else [CHECKPOINT_FILE, FINETUNE_CHECKPOINT_FILE]
    return record if any((run / name).exists() for name in files) else None


def require_same_run(run: Path, earlier: RunRecord, record: RunRecord, failed: Mapping[str, str]) -> None:
    """Refuse to go on with `earlier` unless `record` asks for the very same. `failed` explains losses."""
    require_same_areas(run, earlier, {name: seen.area for name, seen in (record.train | record.val).items()})
    # Other videos also bring other classes, splits and epoch counts, which would only bury the cause.
    changes = _video_changes(earlier, record, failed) or [
        *_class_changes(earlier, record),
        *(f"it was trained with {gap}" for gap in differences(_settings(earlier), _settings(record))),
        *(f"its features have {gap}" for gap in earlier.frozen_spec.differences(record.frozen_spec)),
    ]
    changes = _start_changes(earlier, record) or changes or _split_changes(earlier, record)
    if not changes:
        return
    remedy = "train into another folder"
    if first_shard_spec(run / FEATURES_FOLDER):
        remedy += f", with --store {run / FEATURES_FOLDER} to reuse its features"
    raise InputError(f"{run}: holds another run ({'; '.join(changes[:4])}); {remedy}")


def require_same_areas(run: Path, earlier: RunRecord, areas: Mapping[str, Area]) -> None:
    """Refuse to go on with `earlier` if any of its videos now has another of these `areas`, by id."""
    before = earlier.train | earlier.val
    changed = [name for name, area in areas.items() if name in before and before[name].area != area]
    if changed:
        raise InputError(
            f"{run}: holds another run ({_videos_are('watched in another area', changed)}; the first had "
            f"{before[changed[0]].area}, not {areas[changed[0]]}); "
            "give the same --region and --ignore, or train into another folder"
        )


def _settings(record: RunRecord) -> dict[str, Any]:
    """Return the settings that decide the run's result."""
    config = record.config
    settings = config.model_dump(mode="json", include=set(CommonConfig.model_fields) | {config.head})
    del settings["auto_epochs"]  # the epochs that it gave are recorded
    del settings["checkpoint_seconds"]
    del settings["backbone"]["chunk_size"]  # it changes only the rounding
    if not config.finetune:
        del settings["backbone"]
    return settings


def _video_changes(earlier: RunRecord, record: RunRecord, failed: Mapping[str, str]) -> list[str]:
    before, now = earlier.train | earlier.val, record.train | record.val
    both = [video_id for video_id in before if video_id in now]
    lost = [video_id for video_id in before if video_id not in now]
    groups = {
        "new": [video_id for video_id in now if video_id not in before],
        "no longer listed": [video_id for video_id in lost if video_id not in failed],
        "no longer usable": [failed[video_id].partition(";")[0] for video_id in lost if video_id in failed],
        "changed": [video_id for video_id in both if before[video_id].sha256 != now[video_id].sha256],
        "relabelled": [video_id for video_id in both if before[video_id].labels != now[video_id].labels],
    }
    return [_videos_are(state, names) for state, names in groups.items() if names]


def _start_changes(earlier: RunRecord, record: RunRecord) -> list[str]:
    changes = {
        "it was trained with other reviews": earlier.reviews != record.reviews,
        "it was trained with another --init": earlier.init_sha256 != record.init_sha256,
    }
    return [change for change, has_changed in changes.items() if has_changed]


def _split_changes(earlier: RunRecord, record: RunRecord) -> list[str]:
    moved = sorted(earlier.val.keys() ^ record.val.keys())
    return [_videos_are("in another split", moved)] if moved else []


def _videos_are(state: str, names: list[str]) -> str:
    subject = "1 video is" if len(names) == 1 else f"{len(names):,} videos are"
    return f"{subject} {state}: {some_of(names, 2)}"


def _class_changes(earlier: RunRecord, record: RunRecord) -> list[str]:
    before, now = earlier.classes, record.classes
    if before.keys() != now.keys():
        return [f"its classes are {some_of(before, 5)}, not {some_of(now, 5)}"]
    reworded = [name for name in now if now[name] != before[name]]
    return [f"the descriptions of {some_of(reworded)} differ"] if reworded else []
