"""The finished run that `init` names, and what a new run takes over from it."""

import shutil
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ...data.errors import InputError
from ...data.files.atomic import atomic_path
from ...models.weights.checkpoints import file_sha256
from ...models.weights.runs import carried_backbone
from ..run.config import TrainConfig
from ..run.leakage import SeenVideo
from ..run.loading import finished
from ..run.record import WEIGHTS_FILE, Outcome, RunRecord, load_site
from ..site.model import HEAD, Formula, SiteModel

_OF_SCORING = ("head", "max_steps", "best_crop", "events", "false_alarms_per_hour", "site")


@dataclass(frozen=True)
class EarlierRun:
    """A run to go on from. It is only read."""

    path: Path
    record: RunRecord
    outcome: Outcome

    @classmethod
    def read(cls, path: Path, output: Path) -> "EarlierRun":
        if path.resolve() == output.resolve():
            raise InputError(f"{path}: --init never changes a run; give -o a new folder")
        record = RunRecord.read(path)
        return cls(path, record, finished(path, record))

    @cached_property
    def site(self) -> SiteModel:
        """Its site model. A head that scored alone is one with nothing else in it."""
        alone = SiteModel(list(self.record.classes), Formula(weights={HEAD: 1.0}))
        return load_site(self.path, self.record) or alone

    def inherited_settings(self, settings: TrainConfig) -> TrainConfig:
        """Take over the settings of scoring that are not given. Its head keeps its shape."""
        before = self.record.config
        values = {
            name: getattr(before, name) for name in _OF_SCORING if name not in settings.model_fields_set
        }
        if self.record.has_head:
            if values.get("head", settings.head) != before.head:
                raise InputError(f"{self.path}: its head is {before.head}; leave out --head, or --init")
            given = getattr(settings, before.head).model_dump(exclude_unset=True)
            values[before.head] = before.head_config.model_copy(update=given)
        return settings.model_copy(update=values)

    def pass_on(self, record: RunRecord) -> None:
        """Write into a new run's record where it comes from, and what it has thereby seen."""
        before = self.record
        record.init_sha256 = file_sha256(self.path / WEIGHTS_FILE)
        record.inherited = self._unlisted(before.inherited | before.train | before.val, record)
        record.reviewed |= self._unlisted(before.reviewed, record)
        record.earlier_review_count = before.earlier_review_count + len(before.reviews)
        if before.has_head:
            record.has_head, record.text_temperature = True, before.text_temperature
            record.head_class_count = len(before.head_classes)

    def _unlisted(self, videos: dict[str, SeenVideo], record: RunRecord) -> dict[str, SeenVideo]:
        listed = record.learnt_from
        contents = {video.sha256 for video in listed.values()}
        return {
            f"{name} ({video.sha256[:8]})" if name in listed else name: video
            for name, video in videos.items()
            if video.sha256 not in contents
        }

    def seen_ids(self, record: RunRecord) -> set[str]:
        """List the new run's videos that this one has had, with the same labels."""
        before = self.record.inherited | self.record.train | self.record.val
        had = {(video.sha256, bool(video.labels)) for video in before.values()}
        now = record.train | record.val
        return {name for name, video in now.items() if (video.sha256, bool(video.labels)) in had}

    def copy_backbone(self, run: Path) -> None:
        """Give the new run any backbone that this one carries, so that it stands alone."""
        if backbone := carried_backbone(self.path):
            with atomic_path(run / backbone.name) as partial:
                shutil.copyfile(backbone, partial)
