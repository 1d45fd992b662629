"""`watch`: cameras in, events out as they happen."""

import queue
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import torch

from ...data.datasets.area import WHOLE_FRAME
from ...data.datasets.boxes import IgnoreLike, RegionLike, parse_ignore, parse_region
from ...data.datasets.video import Video
from ...data.errors import InputError
from ...data.files.atomic import PathLike
from ...data.files.ownership import require_free
from ...extract.live_features import Encoders
from ...extract.video.live.messages import Order
from ...extract.video.live.sampling import require_live_form
from ..detection.detector import ClassesLike, Detector
from ..streams import WeightsLike
from .alerts import read_targets
from .cameras import Camera, CamerasLike, SourceLike, checked_transport, read_cameras
from .event import LiveEvent
from .outputs import FILE_NAMES, Outputs
from .page import PageWriter
from .status import CameraStatus
from .watched_camera import Plan
from .watcher import Watcher

_LONGEST_TIMEOUT_SECONDS = 3600
_News = LiveEvent | BaseException | None
"""An event, or what has ended the watch."""


class Watch:
    """A running watch, and an iterator of its events.

    The work goes on in the background however slowly the events are taken. It ends with `close`, at the end
    of a `with` block, or when nothing refers to this object any more.
    """

    def __init__(self, watcher: Watcher, run: Callable[[], None], news: "queue.SimpleQueue[_News]") -> None:
        self._watcher, self._news = watcher, news
        thread = threading.Thread(target=_run_to_its_end, args=(run, news), name="lasvad-watch", daemon=True)
        thread.start()
        self._finalizer = weakref.finalize(self, _stop_and_wait, watcher, thread)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> LiveEvent:
        """Wait for the next start or end of an event."""
        news = self._news.get()
        if isinstance(news, LiveEvent):
            return news
        self._news.put(None)
        raise news or StopIteration

    @property
    def status(self) -> list[CameraStatus]:
        """How each camera is doing just now."""
        return self._watcher.status

    @property
    def failed(self) -> dict[str, str]:
        """By camera, the reason if it finished offline, or if one of its files could not be read."""
        return {each.health.status.camera: each.failure for each in self._watcher.cameras if each.failure}

    def stop(self) -> None:
        """Ask the watch to end, from any thread. The iterator still gives the ends of the open events."""
        self._watcher.stop()

    def close(self) -> None:
        """End the watch, and wait until all is saved."""
        self._finalizer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Watch({'; '.join(map(str, self.status))})"


def _run_to_its_end(run: Callable[[], None], news: "queue.SimpleQueue[_News]") -> None:
    try:
        run()
    except BaseException as error:
        news.put(error)
    else:
        news.put(None)


def _stop_and_wait(watcher: Watcher, thread: threading.Thread) -> None:
    watcher.stop()
    if not threading.current_thread().name.startswith("lasvad-"):  # a collection may run on any thread
        thread.join()


def watch(
    sources: SourceLike | Sequence[SourceLike] = (),
    output: PathLike = "lasvad-watch",
    *,
    cameras: CamerasLike | None = None,
    model: PathLike | None = None,
    classes: ClassesLike | None = None,
    region: RegionLike | None = None,
    ignore: IgnoreLike | None = None,
    recipe: PathLike | Mapping[str, Any] | None = None,
    fast: bool | None = None,
    threshold: float | None = None,
    notify: str | Sequence[str] = (),
    disk_gb: float = 10.0,
    clips: bool = True,
    report: bool = True,
    once: bool = False,
    transport: str = "tcp",
    timeout_seconds: float = 10.0,
    weights: WeightsLike | None = None,
    device: str = "auto",
    progress: bool = True,
) -> Watch:
    """Start watching cameras and recorders, and return an iterator of the events' starts and ends.

    A source is an address, a local camera's number, a recorder's folder or a video. `cameras` gives each a
    name and its own settings. Events are also logged in `output`, and sent to Apprise's addresses `notify`.
    With `once`, the watch ends where the footage does. docs/watch.md describes the files.
    """
    if not disk_gb >= 0:
        raise InputError(f"disk_gb is {disk_gb}; give the gigabytes for snapshots and clips, or 0 for none")
    if not 0 < timeout_seconds <= _LONGEST_TIMEOUT_SECONDS:
        raise InputError(f"timeout_seconds is {timeout_seconds}; use more than 0, and at most an hour")
    folder = Path(output).absolute()
    listed = [
        replace(
            camera,
            region=camera.region or parse_region(region),
            ignore=camera.ignore + parse_ignore(ignore),
            threshold=threshold if camera.threshold is None else camera.threshold,
            transport=camera.transport or checked_transport(transport),
        )
        for camera in read_cameras(sources, cameras)
    ]
    targets = read_targets(notify)
    require_free(
        folder, "watch", FILE_NAMES, (each.source for each in listed if isinstance(each.source, Path))
    )

    load = partial(Detector, threshold=threshold, weights=weights, device=device, progress=progress)
    detectors = _detectors(
        listed, load, {"model": model, "classes": classes}, {"recipe": recipe, "fast": fast}
    )
    with ExitStack() as exits:
        encoders = Encoders(detectors[0].source.device, exits)
        order = partial(
            Order, timeout_seconds=timeout_seconds, once=once, wants_packets=clips and disk_gb > 0
        )
        plans = [_plan(*pair, encoders, order) for pair in zip(listed, detectors, strict=True)]
        outputs = Outputs(folder, disk_gb * 1e9, targets, exits)
        last_words = exits.enter_context(ExitStack())  # they come after the cameras have ended their events
        watcher = Watcher(plans, encoders, outputs, exits)
        last_words.callback(watcher.report_status, progress)
        news: queue.SimpleQueue[_News] = queue.SimpleQueue()
        outputs.listeners.append(news.put)
        if report:
            names = [name for detector in detectors for name in detector.classes]
            shown_model = model or next((camera.model for camera in listed if camera.model), None)
            page = PageWriter(folder, names, shown_model, watcher.notices)
            last_words.callback(page.close)
            outputs.listeners.append(lambda _: page.refresh())
            watcher.on_change.append(page.refresh)
        held = exits.pop_all()

    def run() -> None:
        torch.set_num_threads(1)  # for this thread, which only joins batches and scales snapshots
        with held:
            watcher.run(progress)

    return Watch(watcher, run, news)


def _detectors(
    cameras: Sequence[Camera], load: Callable[..., Detector], scorer: dict[str, Any], features: dict[str, Any]
) -> list[Detector]:
    """Give each camera a detector: that of the command's `scorer`, unless it has its own model or classes.

    The options for the `features` do not apply to a camera's own model, which has its recipe.
    """
    loaded: dict[object, Detector] = {}
    for camera in cameras:
        if (key := (camera.model, camera.classes)) in loaded:
            continue
        if camera.model:
            loaded[key] = load(camera.model)
        else:
            loaded[key] = load(
                **(scorer if camera.classes is None else {"classes": camera.classes}), **features
            )
    return [loaded[camera.model, camera.classes] for camera in cameras]


def _plan(camera: Camera, detector: Detector, encoders: Encoders, order: Callable[..., Order]) -> Plan:
    extractors = detector.source.extractors()
    for extractor in extractors:
        require_live_form(extractor.recipe, camera.name)
    described = Video(camera.name, Path()).with_defaults(camera.region, camera.ignore)
    return Plan(
        camera.name,
        order(
            source=camera.source.absolute() if isinstance(camera.source, Path) else camera.source,
            # As plain specs, which the camera's process can read without importing PyTorch.
            specs=detector.source.spec.specs,
            gap_seconds=detector.scorer.event_config.gap_seconds,
            transport=camera.transport,
            recordings={},
        ),
        detector.with_area(described).area or WHOLE_FRAME,
        detector.source.spec,
        [encoders.shared(extractor) for extractor in extractors],
        detector.scorer,
        detector.threshold if camera.threshold is None else camera.threshold,
    )
