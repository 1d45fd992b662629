"""Training a head and the last blocks of its backbone together, from raw video."""

import copy
import logging
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from ...data.datasets.video import Video
from ...data.errors import InputError
from ...data.store.fingerprint import Fingerprint
from ...data.store.shard import VideoFeatures
from ...extract.engine.messages import Attempt, Decoded, Failure, Request, Source
from ...extract.engine.runner import encode_videos
from ...extract.extractor import FeatureExtractor
from ...extract.finetuning.backbone import Backbone
from ...extract.finetuning.loader import Clips, load_clips
from ...extract.transforms.augmentation import Augmentation
from ...models.heads.base import Head
from ...models.heads.sharing import Share
from ..detection.scorers.trained import padded
from ..detection.video_scores import VideoScores
from ..run.config import BackboneConfig
from ..run.record import FINETUNE_CHECKPOINT_FILE, RunRecord
from .selection import chosen_finetuning_epoch
from .stage import Batch, Stage, balanced_batches, batches_per_epoch, label_matrix
from .validation import Validation, Validator
from .windows import start_near_peak

log = logging.getLogger(__name__)


def draw_augmentation(config: BackboneConfig, crops: int, random: np.random.Generator) -> Augmentation:
    """Draw how one video is varied for one step."""
    brightness, contrast = random.uniform(1 - config.lighting, 1 + config.lighting, 2).tolist()
    return Augmentation(
        config.segments,
        seed=int(random.integers(2**63)),
        delay=config.jitter * random.random(),
        zoom=random.uniform(config.min_zoom, 1),
        window=(random.random(), random.random()),
        mirrored=config.mirror and random.random() < 0.5,
        brightness=brightness,
        contrast=contrast,
        crop=int(random.integers(crops)),
    )


class FinetuneStage(Stage):
    """Trains the head together with the backbone's last blocks.

    Epoch 0 is the frozen model: `head` has been trained on the features that `validator` has stored.
    """

    name = "finetune"
    checkpoint_file = FINETUNE_CHECKPOINT_FILE

    def __init__(
        self,
        head: Head,
        encoder: FeatureExtractor,
        videos: Sequence[Video],
        validator: Validator,
        record: RunRecord,
        decoder: str,
    ) -> None:
        config = self._config = record.config.backbone
        assert config.epochs and config.learning_rate and record.config.learning_rate
        batch_count = batches_per_epoch(len(videos), config.batch_size)
        super().__init__(copy.deepcopy(head), validator.ranks, config.epochs, batch_count)
        blocks = None if config.blocks == "all" else config.blocks
        self.backbone = Backbone(encoder, blocks, config.precision, config.chunk_size)
        self.model["backbone"] = self.backbone.tail
        self.scales_loss = self.backbone.dtype == torch.float16
        self.remedy = f"a backbone.learning_rate below {config.learning_rate}"
        if self.scales_loss:
            self.remedy += ", or backbone.precision: bfloat16"
        self._tail = self.ranks.parallel(self.backbone.tail)
        self._frozen_head = head
        self._rates = [record.config.learning_rate, config.learning_rate]
        self._seen = record.learnt_from
        self._videos = self._as_watched(videos)
        self._labels = label_matrix(videos, list(record.classes))
        self._recipe, self._decoder, self._validator = encoder.recipe, decoder, validator
        self._known: dict[str, Source] = {}
        self._frozen_scores: dict[str, np.ndarray] = {}
        """Of the videos that train on a window, (snippets,) by id."""
        # A recipe that pools is scored on segments of the whole video, so its clips stay spread over it.
        if record.config.long_videos == "windows" and self._recipe.pooling == "none":
            self._frozen_scores = self._score_long_videos()

    def _score_long_videos(self) -> dict[str, np.ndarray]:
        """Score the stored features of the training videos that have more snippets than a sample."""
        store, steps = self._validator.store, self._config.segments
        ids = [video.id for video in self._videos if store.entries[video.id].snippet_count > steps]
        scored = self._validator.score(self._frozen_head, (store[video_id] for video_id in ids))
        return {video.id: video.scores for video in scored}

    def _as_watched(self, videos: Sequence[Video]) -> list[Video]:
        """Give each video the area of its frozen features, which may have come from a store."""
        return [video.watching(self._seen[video.id].area) for video in videos]

    def parameter_groups(self) -> list[list[nn.Parameter]]:
        return [list(self.head.parameters()), list(self.backbone.tail.parameters())]

    def learning_rates(self, epoch: int) -> list[float]:
        return self._rates

    def batches(self, random: np.random.Generator, skipped: int) -> Generator[Batch | None]:
        is_normal = self._labels[:, 0].bool().numpy()
        plan = balanced_batches(is_normal, self._config.batch_size, random)
        steps = [self._requests(numbers, random) for numbers in plan.tolist()][skipped:]
        with load_clips(
            [list(step) for step in steps], self._recipe, self.head.device, self._decoder
        ) as loaded:
            for step, clips in zip(steps, loaded, strict=False):
                yield self._batch(step, clips)

    def _requests(self, numbers: list[int], random: np.random.Generator) -> dict[Request, int]:
        """Return what this process must decode of a batch of videos, each with its video's number."""
        # Drawn for every video, readable or not, so that one's failure changes nothing for the others.
        augmentations = [self._augmentation(self._videos[number], random) for number in numbers]
        share = self.ranks.share(len(numbers))
        requests = {}
        for place in range(share.start, share.end):
            video = self._videos[numbers[place]]
            if video.id not in self.failed:
                requests[Request(video, augmentations[place], self._known.get(video.id))] = numbers[place]
        return requests

    def _augmentation(self, video: Video, random: np.random.Generator) -> Augmentation:
        augmentation = draw_augmentation(self._config, self._recipe.crops, random)
        if video.id not in self._frozen_scores:
            return augmentation
        start = start_near_peak(self._frozen_scores[video.id], self._config.segments, random)
        return replace(augmentation, start_snippet=start)

    def _batch(self, numbers: dict[Request, int], clips: Clips) -> Batch | None:
        attempts = []
        for request, outcome in clips.outcomes.items():
            if not isinstance(outcome, Decoded):
                self._leave_out(request.video, str(outcome))
            elif self._unchanged(request.video, outcome.attempt.source.fingerprint):
                attempts.append(outcome.attempt)
                self._known[request.video.id] = outcome.attempt.source
        self._share_failures()
        parts = self.ranks.gathered([(attempt.request.video.id, len(attempt.clips)) for attempt in attempts])
        if not all(parts):
            return None
        edges = [0, *accumulate(map(len, parts))]
        video_ids, lengths = zip(*(video for part in parts for video in part), strict=True)
        labels = self._labels[[numbers[attempt.request] for attempt in attempts]].to(self.head.device)
        share = Share(edges[self.ranks.rank], edges[self.ranks.rank + 1], edges[-1])
        return Batch((clips, attempts, labels, max(lengths)), share, list(video_ids))

    def backward(self, scale: Callable[[Tensor], Tensor], *inputs: Any) -> dict[str, Tensor]:
        try:
            return self._backward(scale, *inputs)
        except torch.OutOfMemoryError as error:
            raise InputError(
                f"{self.head.device} ran out of memory on {self.backbone.chunk_size} clips at once; "
                "lower backbone.chunk_size and run again, which resumes"
            ) from error

    def _backward(
        self,
        scale: Callable[[Tensor], Tensor],
        clips: Clips,
        attempts: list[Attempt],
        labels: Tensor,
        steps: int,
    ) -> dict[str, Tensor]:
        terms: dict[str, Tensor] = {}

        def through_head(features: Tensor) -> None:
            sequences = list(features.split([len(attempt.clips) for attempt in attempts]))
            terms.update(self.losses(*padded(sequences, self.head.device, steps), labels))
            terms["feature_length"] = features.norm(dim=1).mean()
            scale(terms["loss"]).backward()

        self.backbone.backpropagate(
            self._tail, lambda: clips.chunks(attempts, self.backbone.chunk_size), through_head
        )
        return terms

    def validate(self, model: nn.ModuleDict, epoch: int) -> Validation:
        validator = self._validator
        if epoch == 0:
            return validator.of_stored(self._frozen_head)
        validation = validator.of(list(self._scores(cast(Head, model["head"]), model["backbone"])))
        self._share_failures()
        frozen = validator.of_stored(self._frozen_head, without=self.failed)
        return replace(validation, frozen=(frozen.selection_score, frozen.loss))

    def _scores(self, head: Head, tail: nn.Module) -> Iterator[VideoScores]:
        """Score this process's validation videos, each alone, so that their order of finishing is moot."""
        for features in self._features(tail, self._validator.own_videos):
            yield from self._validator.score(head, [features])

    def features_of(self, videos: Sequence[Video], model: nn.ModuleDict) -> dict[str, VideoFeatures]:
        """Encode those of the run's `videos` that can be read, with `model`'s backbone, on all processes."""
        own = videos[self.ranks.rank :: self.ranks.count]
        parts = self.ranks.gathered(list(self._features(model["backbone"], own)))
        self._share_failures()
        return {features.id: features for part in parts for features in part}

    def _features(self, tail: nn.Module, asked: Sequence[Video]) -> Iterator[VideoFeatures]:
        own = self._as_watched(asked)
        videos = {video.id: video for video in own if video.id not in self.failed}
        with encode_videos(list(videos.values()), self.backbone.encoder(tail), self._decoder) as events:
            for event in events:
                if isinstance(event, Failure):
                    self._leave_out(event.video, str(event))
                elif isinstance(event, VideoFeatures) and self._unchanged(
                    videos[event.id], event.fingerprint
                ):
                    yield event

    def chosen_epoch(self, history: Sequence[Validation]) -> int:
        return chosen_finetuning_epoch(history, self._config.always_keep)

    def _unchanged(self, video: Video, fingerprint: Fingerprint) -> bool:
        same = fingerprint.sha256 == self._seen[video.id].sha256
        if not same:
            self._leave_out(video, f"{video.path}: it has changed since training began; restore it")
        return same

    def _share_failures(self) -> None:
        for failed in self.ranks.gathered(self.failed):
            self.failed |= failed

    def _leave_out(self, video: Video, reason: str) -> None:
        if video.id not in self.failed:
            log.warning("left out of finetuning: %s", reason)
            self.failed[video.id] = reason
