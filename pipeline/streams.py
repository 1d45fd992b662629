"""Getting a dataset's features from several streams, and choosing the source that a run or stores need."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..data.datasets.area import WHOLE_FRAME, Area
from ..data.datasets.video import Video
from ..data.errors import InputError
from ..data.files.atomic import PathLike
from ..data.progress import tracked
from ..data.store.joined import JoinedStore, StoresLike, listed_paths
from ..data.store.joining import joined_features
from ..data.store.shard import VideoFeatures
from ..data.store.spec import ExtractedSpec, JoinedSpec, read_spec, require_spec
from ..data.store.store import Store, StoreWriter
from ..data.store.stream_matching import matched_stores
from ..extract.engine.writing import state_of
from ..extract.extractor import FeatureExtractor
from ..extract.job import Extraction
from ..extract.recipe import RANDOM
from ..extract.runtime import Runtime
from ..extract.shared_decode import encode_frames_together, encode_video_together
from ..extract.video.source import FrameSource
from .features import FeatureSource, as_cached, open_stores

WeightsLike = PathLike | Sequence[PathLike]
"""An encoder's weights, or those of several streams' encoders."""
_CHECKSUMS_KEPT = 16


@dataclass(frozen=True, eq=False)
class _Supply:
    """Where one stream's features come from, and where new ones go."""

    name: str
    source: FeatureSource
    store: Store | None
    cache: Path


class JoinedSource(FeatureSource):
    """The sources of several streams, whose features it gives side by side.

    Its `encoder`, which embeds the class texts, is that of the first stream that is aligned with them.
    """

    spec: JoinedSpec

    def __init__(
        self, spec: JoinedSpec, sources: list[FeatureSource], origin: object, runtime: Runtime
    ) -> None:
        self.sources = sources
        self._text_source = sources[spec.text_stream or 0]
        super().__init__(spec.to_json(), self._text_source.encoder, origin, runtime)

    @classmethod
    def of_spec(
        cls, spec: JoinedSpec, weights: Sequence[PathLike], runtime: Runtime, origin: object
    ) -> "JoinedSource":
        """Make the source of a run's or some stores' streams. Each of `weights` serves those that it made."""
        runtime = replace(runtime, weights=None)
        sources = [FeatureSource.of_recorded(stream.recipe, runtime, origin) for stream in spec.streams]
        text_stream = next((number for number, source in enumerate(sources) if source.aligned), None)
        for given in weights:
            own_runtime = replace(runtime, weights=given)
            served = _served_by(spec, own_runtime, origin)
            if not served and len(weights) == 1 and not any(source.can_extract for source in sources):
                number = text_stream or 0  # as for one imported store, they are those of the texts' CLIP
                served = {number: FeatureSource.of_recorded(sources[number].recipe, own_runtime, origin)}
            if not served:
                raise InputError(f"{given}: not the weights behind any stream of {origin}; pass those")
            sources = [served.get(number, source) for number, source in enumerate(sources)]
        return cls(spec.model_copy(update={"text_stream": text_stream}), sources, origin, runtime)

    @property
    def text_temperature(self) -> float:
        return self._text_source.text_temperature

    @property
    def aligned(self) -> bool:
        return self._text_source.aligned

    def recorded(self, store: Store, video_ids: Sequence[str]) -> dict[str, Any]:
        """Return the recipe with some training videos' checksums, by which each store is known again."""
        assert isinstance(store, JoinedStore)
        kept = video_ids[:: max(len(video_ids) // _CHECKSUMS_KEPT, 1)][:_CHECKSUMS_KEPT]
        streams = []
        for stream, own in zip(self.spec.streams, store.stores, strict=True):
            checksums = {video_id: own.entries[video_id].crc32 for video_id in kept}
            streams.append(stream.model_copy(update={"checksums": checksums}))
        return self.spec.model_copy(update={"streams": streams}).to_json()

    def extractor(self) -> FeatureExtractor:
        raise InputError(f"{self._origin}: has several streams, and so no single backbone")

    def extractors(self) -> list[FeatureExtractor]:
        for stream, source in zip(self.spec.streams, self.sources, strict=True):
            if not source.can_extract:
                raise self._needs_store(stream.name)
        return [source.extractor() for source in self.sources]

    def _needs_store(self, name: str) -> InputError:
        return InputError(
            f"{self._origin}: its stream '{name}' was imported, so raw video cannot be turned into its like; "
            "import these videos' features and add their --store"
        )

    def encode_frames(self, frames: FrameSource, video_id: str, area: Area) -> VideoFeatures:
        return joined_features(encode_frames_together(frames, self.extractors(), video_id, area), self.spec)

    def encode_video(self, video: Video) -> VideoFeatures:
        parts = encode_video_together(video, self.extractors(), self.runtime.decoder)
        return joined_features(parts or [source.encode_video(video) for source in self.sources], self.spec)

    def require_own(self, video: VideoFeatures) -> None:
        if video.spec is not None and video.spec is not self._accepted_spec and video.spec is not self.spec:
            require_spec(video.spec, self.spec, video.id, "give the detector a list of its streams' stores")
            self._accepted_spec = video.spec
        if video.sixteen_bit and isinstance(video.spec, JoinedSpec):
            for source, own in zip(self.sources, video.spec.specs, strict=True):
                source.require_own(replace(video, spec=own))

    def as_one(self, stores: Sequence[Store]) -> Store:
        matched = matched_stores(stores, self.spec, self._origin)
        for stream, store in zip(self.spec.streams, matched, strict=True):
            if store is None:
                raise InputError(f"{self._origin}: also needs its stream '{stream.name}'; add its store")
        joined = self._joined([store for store in matched if store is not None])
        joined.warn_of_left_out()
        return joined

    def _joined(self, stores: list[Store]) -> JoinedStore:
        """Join stores in the streams' order. Each keeps its own recipe, whose `sixteen_bit` may differ."""
        streams = [
            stream.model_copy(update={"recipe": store.recipe or stream.recipe})
            for stream, store in zip(self.spec.streams, stores, strict=True)
        ]
        return JoinedStore(stores, self.spec.model_copy(update={"streams": streams}))

    def cache_folder(self, output: Path, videos: Sequence[Video]) -> Path:
        """Return `output`, under which each stream finds its own cache."""
        return output

    def gather(
        self,
        videos: Sequence[Video],
        store: StoresLike | None,
        cache: Path,
        *,
        keep_cache: bool = False,
        verify: bool = True,
    ) -> Extraction:
        """Get every stream of every video, as each stream's own source would. One that lacks any fails."""
        supplies = self._supplies(videos, store, cache)
        videos = [_with_stored_area(video, supplies) for video in videos]
        failed: dict[str, str] = {}
        stores = {}

        def gather_stream(supply: _Supply) -> None:
            left = [video for video in videos if video.id not in failed]
            own = supply.source.gather(left, supply.store, supply.cache, keep_cache=keep_cache, verify=verify)
            stores[supply] = own.store
            for video_id, reason in own.failed.items():
                failed[video_id] = f"the stream '{supply.name}' lacks {reason}"

        # Imported streams come first, so that nothing is extracted of a video that cannot be used.
        extracted = [supply for supply in supplies if supply.source.can_extract]
        for supply in supplies:
            if supply not in extracted:
                gather_stream(supply)
        if len(extracted) > 1:
            self._extract_together(
                [video for video in videos if video.id not in failed], extracted, keep_cache
            )
        for supply in extracted:
            gather_stream(supply)

        joined = self._joined([stores[supply] for supply in supplies])
        result = Extraction(joined, failed=failed)
        for video in videos:
            if video.id not in failed and video.id not in joined:
                failed[video.id] = joined.left_out[video.id]
            if video.id not in failed and (damage := joined.entries[video.id].damage):
                result.damaged[video.id] = damage
        return result

    def _supplies(self, videos: Sequence[Video], store: StoresLike | None, cache: Path) -> list[_Supply]:
        given = open_stores(store)
        # While training, these are the very stores that the spec was read from.
        is_own = isinstance(store, JoinedStore) and store.spec.streams == self.spec.streams
        matched = given if is_own else matched_stores(given, self.spec, self._origin)
        supplies = []
        for stream, source, own in zip(self.spec.streams, self.sources, matched, strict=True):
            if own is None and not source.can_extract:
                raise self._needs_store(stream.name)
            supplies.append(_Supply(stream.name, source, own, source.cache_folder(cache, videos)))
        return supplies

    def _extract_together(self, videos: Sequence[Video], supplies: list[_Supply], keep_cache: bool) -> None:
        """Store the videos that several streams lack, from one decode each. The rest is left to `gather`."""
        caches = {supply: Store(supply.cache, missing_ok=True) for supply in supplies}
        work = []
        for video in videos:
            found = {supply: _destination(video, supply, caches[supply], keep_cache) for supply in supplies}
            lacking = {supply: store for supply, store in found.items() if store is not None}
            if len(lacking) > 1:
                work.append((video, lacking))
        if not work:
            return
        with ExitStack() as stack:
            writers: dict[Path, StoreWriter] = {}
            for video, lacking in tracked(work, f"extract on {self.device}", self.runtime.progress):
                for supply in lacking:  # before it is copied, or each copy would load the network again
                    supply.source.extractor().load()
                extractors = [
                    supply.source.extractor().continuing(store.spec) for supply, store in lacking.items()
                ]
                parts = encode_video_together(video, extractors, self.runtime.decoder)
                if parts is None:
                    continue
                for store, extractor, part in zip(lacking.values(), extractors, parts, strict=True):
                    if store.path not in writers:
                        writers[store.path] = stack.enter_context(
                            StoreWriter(store, extractor.recipe.to_json())
                        )
                    writers[store.path].add(part)


def _served_by(spec: JoinedSpec, runtime: Runtime, origin: object) -> dict[int, FeatureSource]:
    """Make the sources of the extracted streams that the runtime's weights are behind, by number."""
    served = {}
    for number, own in enumerate(spec.specs):
        if isinstance(own, ExtractedSpec) and (runtime.weights != RANDOM or own.pretrained == RANDOM):
            with suppress(InputError):
                served[number] = FeatureSource.of_recorded(spec.streams[number].recipe, runtime, origin)
    return served


def _with_stored_area(video: Video, supplies: Sequence[_Supply]) -> Video:
    """Give a video that asks for no area the one that its stored streams have, for those still to come."""
    holders = [supply.store for supply in supplies if supply.store and video.id in supply.store]
    areas = {store.entries[video.id].area for store in holders}
    if video.area is not None or len(areas) != 1 or WHOLE_FRAME in areas:
        return video
    return video if state_of(video, holders[0], verify=False) == "changed" else video.watching(areas.pop())


def _destination(video: Video, supply: _Supply, cache: Store, keep_cache: bool) -> Store | None:
    """Return the store that `FeatureSource.gather` would extract a video into, if it has to."""
    if supply.store is not None:
        if video.id not in supply.store:
            return supply.store
        if state_of(video, supply.store, verify=False) != "changed":
            return None
    state = state_of(as_cached(video), cache, verify=False)
    return cache if state == "new" or (state == "changed" and not keep_cache) else None


def only_weights(weights: WeightsLike | None) -> PathLike | None:
    """Return the weights for features of one stream, which cannot use several."""
    listed = listed_paths(weights)
    if len(listed) > 1:
        raise InputError(f"--weights is given {len(listed)} times, but there is one stream; give it once")
    return listed[0] if listed else None


def recorded_source(
    recipe: dict[str, Any], weights: WeightsLike | None, runtime: Runtime, origin: object
) -> FeatureSource:
    """Make the source of a run's or some stores' features, of one stream or several, with these `weights`."""
    spec = read_spec(recipe, origin)
    if isinstance(spec, JoinedSpec):
        return JoinedSource.of_spec(spec, listed_paths(weights), runtime, origin)
    return FeatureSource.of_recorded(recipe, replace(runtime, weights=only_weights(weights)), origin)
