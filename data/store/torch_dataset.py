"""A store as a PyTorch dataset."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import Dataset, default_collate

from ..datasets.labels import NORMAL
from ..datasets.reading import DatasetLike, dataset_name, read_dataset
from ..datasets.splits import require_labels, videos_of_split
from ..datasets.video import class_names, label_vector
from ..errors import InputError, some_of
from .joined import JoinedStore, StoresLike, read_stores

_BY_SNIPPET = ("features", "frames", "seconds")


class StoreDataset(Dataset[dict[str, Any]]):
    """Each item is a video: `id`, `features` (snippets, crops, dim), `frames` and `seconds` (snippets, 2).

    With a `dataset`, the items are its videos in `split`, and also have `labels`, multi-hot over `classes`.
    `normal` gives other names for the negative class. A list of stores is joined, as docs/streams.md says.
    """

    def __init__(
        self,
        store: StoresLike,
        dataset: DatasetLike | None = None,
        split: str = "all",
        *,
        normal: str | Sequence[str] = (),
    ) -> None:
        self.store = read_stores(store)
        self.ids, self.classes = list(self.store), []
        self._labels: list[list[bool]] = []
        if dataset is not None:
            listed, name = read_dataset(dataset, normal=normal), dataset_name(dataset)
            videos = videos_of_split(listed, name, split)
            require_labels(videos, name)
            self.ids, self.classes = [video.id for video in videos], [NORMAL, *class_names(listed)]
            self._labels = [label_vector(video, self.classes) for video in videos]
        elif split != "all":
            raise InputError(f"{self.store.path}: a store has no '{split}' split; also give its dataset")
        elif normal:
            raise InputError(
                f"{self.store.path}: a store has no labels to call normal; also give its dataset"
            )
        missing = [video_id for video_id in self.ids if video_id not in self.store]
        if isinstance(self.store, JoinedStore):
            if dataset is None:
                self.store.warn_of_left_out()
            left_out = self.store.left_out
            if reasons := [left_out[video_id] for video_id in missing if video_id in left_out]:
                raise InputError(some_of(reasons))
        if missing:
            raise InputError(f"{self.store.path}: lacks {some_of(missing)}; extract the dataset into it")

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, index: int) -> dict[str, Any]:
        video = self.store[self.ids[index]]
        arrays = video.features, video.timeline.frames, video.timeline.seconds
        item = {"id": video.id, **dict(zip(_BY_SNIPPET, map(torch.from_numpy, arrays), strict=True))}
        if self._labels:
            item["labels"] = torch.tensor(self._labels[index]).float()
        return item

    @staticmethod
    def collate(items: Sequence[dict[str, Any]]) -> dict[str, Any]:
        """Batch items, as a `collate_fn`. Pads with zeros, and adds `mask`, (videos, snippets)."""
        items = [{**item, "mask": torch.ones(len(item["frames"]), dtype=torch.bool)} for item in items]
        columns = {name: [item[name] for item in items] for name in items[0]}
        batch = {}
        for name, values in columns.items():
            if name in (*_BY_SNIPPET, "mask"):
                batch[name] = pad_sequence(values, batch_first=True)
            else:
                batch[name] = default_collate(values)
        return batch
