"""How `watch` compares with `detect`, how soon it alerts, how many cameras it keeps up with, and its memory.

`latency` and `cameras` need `mediamtx` and `ffmpeg` on the path. All servers listen on loopback.
"""

import argparse
import itertools
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from subprocess import run

import av
import numpy as np
import psutil
import torch
from threadpoolctl import threadpool_limits
from zero_shot_sets import Footage, evaluated, load_footage, print_header, print_row

from lasvad.models import load_plugin
from lasvad.pipeline import Detector, Watch, train, watch
from lasvad.pipeline.detection.scorers.base import Scorer
from lasvad.pipeline.live.causal import Replay

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from helpers import cameras
from helpers.videos import write_video

FPS = 15
CAMERA = [
    "-an",
    "-vf",
    f"fps={FPS},scale=1280:720,noise=alls=6:allf=t",
    "-c:v",
    "libx264",
    "-preset",
    "veryfast",
]
CAMERA += ["-b:v", "2M", "-bf", "0", "-g", str(2 * FPS), "-pix_fmt", "yuv420p"]
"""FFmpeg's options for what a 720p camera sends, sensor noise included."""
PASSWORD = "benchmark"
RUNS = {
    "default": {},
    "lasvad": {"head": "lasvad", "epochs": 6, "config": {"learning_rate": 3e-4, "batch_size": 4}},
}
"""Options of `train`. The head's schedule is short, so that a CPU gets through it."""


def accuracy(folder: Path, store: Path, runs: Path | None) -> None:
    """Score each video as `detect` does, and as a new camera would.

    With `runs`, also train on each half of the videos, and score the other half.
    """
    footage = load_footage(folder, store)
    rows = {"descriptions": [(footage, Detector().scorer)]}
    halves = [replace(footage, videos=footage.videos[first::2]) for first in (0, 1)]
    for name, settings in RUNS.items() if runs else ():
        rows[name] = []
        for number, half in enumerate(halves):
            train(half.videos, runs / f"{name}-{number}", store=store, progress=False, **settings)
            rows[name].append((halves[1 - number], Detector(runs / f"{name}-{number}").scorer))
    print_header(
        folder.name, ["Scorer", "Form", "Frame AUC", "Incidents found", "False alarms", "CPU ms a snippet"]
    )
    torch.set_num_threads(1)
    with threadpool_limits(1):
        for name, parts in rows.items():
            print_row(name, "detect", *accuracy_figures(parts))
            print_row(name, "watch", *accuracy_figures([(part, Replay(scorer)) for part, scorer in parts]))


def accuracy_figures(parts: list[tuple[Footage, Scorer]]) -> list[object]:
    """Give the mean of the parts' AUCs, and the sums of their events at the scorers' own thresholds."""
    aucs, cpu_seconds, snippet_count, alarm_count, are_found = [], 0.0, 0, 0, []
    for footage, scorer in parts:
        began = time.process_time()
        cases = footage.cases(scorer)
        cpu_seconds += time.process_time() - began
        aucs.append(evaluated(cases, scorer).auc)
        for case in cases:
            events = scorer.find_events(case.scores, scorer.threshold)
            snippet_count += len(case.scores.scores)
            alarm_count += 0 if case.anomalous else len(events)
            for start, end in case.scores.timeline.frame_ranges(case.video.events):
                are_found.append(any(each.start_frame < end and start < each.end_frame for each in events))
    found = f"{sum(are_found)} of {len(are_found)}"
    return [f"{np.mean(aucs):.3f}", found, alarm_count, f"{1000 * cpu_seconds / snippet_count:.2f}"]


def as_camera(video: Path, folder: Path, *cut: str) -> Path:
    """Encode a video as a camera would send it, unless that has been done."""
    path = folder / f"{video.stem}{''.join(cut)}.mp4"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        run(["ffmpeg", "-v", "error", *cut, "-i", video, *CAMERA, path], check=True)
    return path


@contextmanager
def rtsp_server() -> Iterator[tuple[Path, int]]:
    """Yield an empty folder, and the port of MediaMTX."""
    with tempfile.TemporaryDirectory() as name, cameras.mediamtx("mediamtx", Path(name), PASSWORD) as ports:
        yield Path(name), ports[0]


def latency(quiet: Path, event: Path, start_seconds: float, classes: str, cache: Path, rounds: int) -> None:
    """Cut from quiet footage to an event, and time from sending its first frame to a webhook's alert."""
    parts = as_camera(quiet, cache), as_camera(event, cache, "-ss", str(start_seconds), "-t", "4")
    print_header("Seconds to the alert", ["Features", "Events announced", "Median", "Longest"])
    for fast in (None, True):
        hook, arrivals = cameras.Webhook(), []

        def answer(request, hook=hook, arrivals=arrivals):
            hook(request)
            if hook.alerts[-1]["state"] == "start":
                arrivals.append(time.monotonic())

        with rtsp_server() as (folder, rtsp), cameras.web_server(answer) as port:
            address, notify = f"rtsp://guard:{PASSWORD}@127.0.0.1:{rtsp}/door", f"json://127.0.0.1:{port}/"
            with watch(address, folder / "out", classes=classes, fast=fast, notify=notify, progress=False):
                onsets = publish(parts, f"rtsp://127.0.0.1:{rtsp}/door", rounds)
        delays = [
            min((at - onset for at in arrivals if 0 < at - onset < 8), default=np.nan) for onset in onsets
        ]
        counts = (
            f"{np.isfinite(delays).sum()} of {rounds}, and {len(arrivals) - np.isfinite(delays).sum()} others"
        )
        print_row(
            "--fast" if fast else "exact", counts, f"{np.nanmedian(delays):.2f}", f"{np.nanmax(delays):.2f}"
        )


def publish(parts: tuple[Path, Path], address: str, rounds: int) -> list[float]:
    """Play the quiet part and the event in turn, and return when each event's first frame was sent."""
    onsets, began, numbers = [], time.monotonic(), itertools.count()
    with (
        av.open(address, "w", "rtsp", options={"rtsp_transport": "tcp"}) as server,
        av.open(parts[0]) as first,
    ):
        stream = server.add_stream_from_template(first.streams.video[0])

        def send(packet: av.Packet) -> float:
            seconds = next(numbers) / FPS
            time.sleep(max(began + seconds - time.monotonic(), 0))
            packet.pts = packet.dts = round(seconds / packet.time_base)
            packet.stream, sent_at = stream, time.monotonic()
            server.mux(packet)
            return sent_at

        for turn in range(rounds):
            # Each event begins at another point between two samples.
            for packet in itertools.islice(repeated_packets(parts[0]), 14 * FPS + 2 * turn + 1):
                send(packet)
            sent = [send(packet) for packet in itertools.islice(repeated_packets(parts[1]), 4 * FPS)]
            onsets.append(sent[0])
    return onsets


def repeated_packets(path: Path) -> Iterator[av.Packet]:
    while True:
        with av.open(path) as container:
            yield from (packet for packet in container.demux(video=0) if packet.size)


def decoders() -> list[psutil.Process]:
    """List the cameras' processes."""
    return [child for child in psutil.Process().children() if "live.worker" in " ".join(child.cmdline())]


def capacity(videos: list[Path], counts: list[int], cache: Path, seconds: float, **options: object) -> None:
    """Watch some cameras at once, each of which plays one of the videos over and over."""
    columns = ["Cameras", "Left out", "Median delay, s", "Longest delay, s"]
    print_header("720p at 15 frames/s", columns, ["Cores decoding", "Cores for the rest", "Memory, GB"])
    for count in counts:
        with ExitStack() as stack:
            paths = [as_camera(video, cache) for video in itertools.islice(itertools.cycle(videos), count)]
            folder, rtsp = stack.enter_context(rtsp_server())
            for number, path in enumerate(paths):
                stack.enter_context(cameras.publishing("ffmpeg", path, rtsp, f"camera{number}"))
            addresses = [
                f"rtsp://guard:{PASSWORD}@127.0.0.1:{rtsp}/camera{number}" for number in range(count)
            ]
            watching = stack.enter_context(watch(addresses, folder / "out", progress=False, **options))
            print_row(count, *steady_figures(watching, seconds))


def steady_figures(watching: Watch, seconds: float) -> list[str]:
    def totals() -> np.ndarray:
        footage = np.sum([(each.scored_seconds, each.skipped_seconds) for each in watching.status], axis=0)
        decoding_seconds = sum(sum(process.cpu_times()[:2]) for process in decoders())
        return np.array([*footage, decoding_seconds, time.process_time(), time.monotonic()])

    cameras.wait_until(lambda: all(each.scored_seconds >= 4 for each in watching.status), 120)
    before, delays = totals(), []
    while time.monotonic() - before[-1] < seconds:
        time.sleep(0.5)
        delays += [each.delay_seconds for each in watching.status]
    scored, skipped, decoding, rest, elapsed = totals() - before
    gigabytes = sum(process.memory_full_info().pss for process in [psutil.Process(), *decoders()]) / 1e9
    figures = np.median(delays), max(delays), decoding / elapsed, rest / elapsed, gigabytes
    return [f"{skipped / (scored + skipped):.0%}", *(f"{figure:.2f}" for figure in figures)]


def memory(hours: float, drops: int) -> None:
    """Play a frame for each second as fast as a tiny encoder takes it, with an event in each connection."""
    load_plugin(cameras.PLUGIN)
    frames = np.full((round(hours * 3600 / drops), 48, 64, 3), 90, np.uint8)
    frames[len(frames) // 2 :][:20] = (250, 10, 10)
    with tempfile.TemporaryDirectory() as name:
        content = write_video(Path(name, "part.ts"), list(frames), fps=1, options={"g": "4"}).read_bytes()
        served, is_over = itertools.count(1), threading.Event()

        def play(request):
            request.reply(200, content) if next(served) <= drops else is_over.wait()

        with cameras.web_server(play) as port, cameras.web_server(discard) as hook:
            options = {"recipe": cameras.RECIPE, "classes": "crimson", "notify": f"json://127.0.0.1:{hook}/"}
            with watch(f"http://127.0.0.1:{port}/", Path(name, "out"), progress=False, **options) as watching:
                columns = [
                    "Connections lost",
                    "Hours",
                    "Events",
                    "Main process, MB",
                    "Decoder, MB",
                    "Open files",
                ]
                print_header("Memory", columns)
                for reached in np.linspace(0, drops, 11)[1:]:
                    while (status := watching.status[0]).outage_count < reached:
                        time.sleep(0.2)
                    processes = [psutil.Process(), *decoders()]
                    sizes = [f"{process.memory_info().rss / 1e6:.0f}" for process in processes]
                    played = f"{(status.scored_seconds + status.skipped_seconds) / 3600:.1f}"
                    open_count = sum(process.num_fds() for process in processes)
                    print_row(status.outage_count, played, status.event_count, *sizes, open_count)
                print(f"\nLeft out: {status.skipped_seconds:.0f} s")
            is_over.set()


def discard(request) -> None:
    request.rfile.read(int(request.headers["Content-Length"]))
    request.reply(200)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cache", type=Path, default=Path("build/watch"), help="for the cameras' footage")
    parts = parser.add_subparsers(dest="part", required=True)
    part = parts.add_parser("accuracy")
    part.add_argument("folder", type=Path, help="videos with a manifest.csv that times their events")
    part.add_argument("store", type=Path)
    part.add_argument("--runs", type=Path, help="also train runs into this folder")
    part = parts.add_parser("latency")
    part.add_argument("quiet", type=Path)
    part.add_argument("event", type=Path)
    part.add_argument("--start-seconds", type=float, default=0, help="where the event is plain to see")
    part.add_argument("--classes")
    part.add_argument("--rounds", type=int, default=4)
    part = parts.add_parser("cameras")
    part.add_argument("videos", type=Path, nargs="+")
    part.add_argument("--counts", type=lambda text: list(map(int, text.split(","))), default=[8])
    part.add_argument("--seconds", type=float, default=30)
    part.add_argument("--model", type=Path)
    part.add_argument("--fast", action="store_true", default=None)
    part = parts.add_parser("memory")
    part.add_argument("--hours", type=float, default=24)
    part.add_argument("--drops", type=int, default=100)
    given = parser.parse_args()
    if given.part == "accuracy":
        accuracy(given.folder, given.store, given.runs)
    elif given.part == "latency":
        latency(given.quiet, given.event, given.start_seconds, given.classes, given.cache, given.rounds)
    elif given.part == "cameras":
        capacity(given.videos, given.counts, given.cache, given.seconds, model=given.model, fast=given.fast)
    else:
        memory(given.hours, given.drops)


if __name__ == "__main__":
    main()
