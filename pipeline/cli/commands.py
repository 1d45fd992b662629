"""The command line. Each command calls one Python function, imported late so that `--help` is instant."""

import json
import logging
import os
import signal
import sys
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import click

from ... import data, extract, pipeline
from ...data.errors import InputError
from ...extract.distributed.parts import parse_part
from ...models.registry import PluginError
from . import options as shared
from . import summaries

_FAILURES_SHOWN = 30
_finetune = shared.flag("--finetune", "Then train the backbone too, from the raw video.")
_settings = shared.together(
    click.option(
        "--epochs", type=click.IntRange(1), metavar="N", help="By default, as many as suit the dataset."
    ),
    shared.choice("--preset", "ucf-crime xd-violence shanghaitech tacnet", "A paper's settings."),
    click.option("--config", type=shared.FILE, help="Settings, in YAML or JSON."),
    click.option(
        "--set",
        multiple=True,
        metavar="KEY=VALUE",
        help="Any setting, such as learning_rate=1e-3 or lasvad.acc=off. May be repeated.",
    ),
    click.option(
        "--descriptions", type=shared.FILE, help="Your own descriptions of the classes, in YAML or JSON."
    ),
    click.option(
        "--cache-gb", type=click.FloatRange(0), metavar="GB", help="Memory for features; the rest stream."
    ),
)
_measuring = shared.together(
    shared.choice(
        "--protocol", "lasvad vadclip rtfm", "lasvad by default; the others match those papers' tables."
    ),
    click.option(
        "--resamples", type=click.IntRange(0), metavar="N", help="For the intervals: 1000, or 0 for none."
    ),
)


def _numbers(text: str) -> list[int]:
    return [int(number) for number in text.split(",")]


def _given(options: dict[str, Any]) -> dict[str, Any]:
    """Drop the options that were left out, so that they take the Python function's defaults."""
    return {name: value for name, value in options.items() if value not in (None, ())}


def _follows() -> bool:
    """Say whether this is a later process under torchrun, where the first speaks for all."""
    return "LOCAL_RANK" in os.environ and os.environ.get("RANK", "0") != "0"


def _finish(text: str, content: Any, as_json: bool, failed: Mapping[str, str] | None = None) -> None:
    reasons = list((failed or {}).values())
    for reason in reasons[:_FAILURES_SHOWN]:
        click.echo(f"failed: {reason}", err=True)
    if reasons[_FAILURES_SHOWN:]:
        click.echo(f"failed: {len(reasons) - _FAILURES_SHOWN:,} more; --json lists them all", err=True)
    click.echo(json.dumps(content) if as_json else text.encode(errors="backslashreplace").decode())
    sys.exit(1 if failed else 0)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="lasvad")
def lasvad() -> None:
    """Video anomaly detection, learnt from one label per video.

    A DATASET is a video, a folder of videos whose subfolders are classes, or a CSV manifest.
    """


lasvad.command_class = shared.Command


@lasvad.command("demo")
@shared.output("DIR", "Where everything goes.", "lasvad-demo")
@shared.network
@shared.reporting
def demo_command(as_json: bool, **options: Any) -> None:
    """Draw a small video set and take it through every stage."""
    result = pipeline.demo(**_given(options))
    _finish(summaries.demo(result), result.to_json(), as_json)


@lasvad.command("extract")
@shared.dataset
@shared.output("STORE", "The feature store to create or update.")
@shared.normal
@shared.fps
@shared.area
@shared.recipe
@shared.hardware
@click.option(
    "--part", type=shared.checked(parse_part), metavar="I/N", help="Do one of N shares, as in a Slurm array."
)
@click.option("--ray", metavar="ADDRESS", help="Work on this Ray cluster: HOST:PORT, or auto.")
@shared.reporting
def extract_command(as_json: bool, **options: Any) -> None:
    """Turn videos into features. Running again does only what is missing or changed."""
    result = extract.extract(**_given(options))
    _finish(summaries.extraction(result), result.to_json(), as_json, result.failed)


@lasvad.command("train")
@click.argument("dataset", type=shared.DATASET, required=False)
@shared.output("RUN", "The run folder to create or resume.")
@shared.store
@shared.normal
@shared.fps
@shared.area
@shared.recipe
@shared.head
@_finetune
@click.option("--blocks", metavar="N|all", help="How many of its last blocks train; 2 by default.")
@click.option("--seed", type=click.IntRange(0), metavar="N", help="0 by default.")
@click.option(
    "--classes", metavar="NAMES|FILE", help="More classes to look for, by their descriptions alone."
)
@click.option(
    "--reviews", type=shared.FILE, multiple=True, metavar="CSV", help="Marks from a report. May be repeated."
)
@click.option("--init", type=shared.FOLDER, metavar="RUN", help="A finished run to go on from.")
@_settings
@shared.hardware
@shared.reporting
def train_command(as_json: bool, **options: Any) -> None:
    """Train a detector. The same command again resumes it."""
    options = {"dataset": None} | _given(options)
    if assignments := options.pop("set", None):
        from ..run.overrides import training_config

        options["config"] = training_config(assignments, options)
    result = pipeline.train(**options)
    if _follows():
        sys.exit(0)  # torchrun would take a status of 1 for a crash, and stop the process that reports
    _finish(summaries.training(result), result.to_json(), as_json, result.failed)


@lasvad.command("evaluate")
@shared.dataset
@shared.output("DIR", "For the figures, the report and any new features.", "lasvad-evaluation")
@shared.scorer
@click.option(
    "--scores", type=shared.FILE, metavar="NPZ", help="Another method's per-frame scores, by video id."
)
@shared.choice("--split", "test val train all", "test by default, or all if no row has a split.")
@_measuring
@shared.hardware
@shared.reporting
def evaluate_command(as_json: bool, **options: Any) -> None:
    """Measure a detector against a dataset's labels."""
    result = pipeline.evaluate(**_given(options))
    page = ""
    if options["report"]:
        page = f"\n\nOpen {options['output']}/report.html for curves and the worst mistakes."
    _finish(summaries.evaluation(result) + page, result.to_json(), as_json, result.failed)


@lasvad.command("experiment")
@shared.dataset
@shared.output("DIR", "For the runs, tables and figures. The same command again resumes it.")
@shared.store
@click.option(
    "--vary",
    multiple=True,
    metavar="KEY=A,B",
    help="A row for each value of a setting, or of store, preset or recipe. Several give every combination.",
)
@click.option("--row", multiple=True, metavar="'NAME: KEY=VALUE ...'", help="A named row. May be repeated.")
@click.option("--rows", type=shared.FILE, help="Named rows, in YAML or JSON.")
@click.option("--seeds", type=click.IntRange(1), metavar="N", help="How many; 3 by default.")
@click.option(
    "--folds", type=click.IntRange(2), metavar="K", help="Cross-validate, leaving any test rows unread."
)
@shared.normal
@shared.fps
@shared.area
@shared.recipe
@shared.head
@_finetune
@_settings
@_measuring
@click.option("--plot-video", multiple=True, metavar="ID", help="Draw every row's scores for this video.")
@click.option(
    "--workers", type=click.IntRange(1), metavar="N", help="Runs at once; one a core or GPU by default."
)
@shared.hardware
@shared.reporting
def experiment_command(as_json: bool, row: tuple[str, ...], **options: Any) -> None:
    """Compare settings over seeds or folds, and write a paper's tables and figures."""
    if row and options["rows"]:
        raise InputError("--row and --rows both name the rows; give one of them")
    result = pipeline.experiment(**_given(options | {"rows": options["rows"] or row}))
    _finish(summaries.experiment(result), result.to_json(), as_json, result.failed)


@lasvad.command("detect")
@click.argument("videos", nargs=-1, required=True, type=shared.DATASET, metavar="VIDEO_OR_FOLDER...")
@shared.output("DIR", "For events, scores, the report and features.", "lasvad-detections")
@shared.scorer
@shared.flag("--clips", "Also cut each event out as a video.")
@shared.hardware
@shared.reporting
def detect_command(as_json: bool, **options: Any) -> None:
    """Find timed, named events in videos."""
    result = pipeline.detect(**_given(options))
    _finish(
        summaries.detections(result, options["output"], options["report"]),
        result.to_json(),
        as_json,
        result.failed,
    )


@lasvad.command("watch")
@click.argument("sources", nargs=-1, metavar="SOURCE...")
@shared.output("DIR", "For events.jsonl, snapshots, clips and the report.", "lasvad-watch")
@click.option("--cameras", metavar="YAML", help="Named cameras, each with its own settings.")
@shared.model
@shared.area
@shared.recipe_name
@shared.fast
@shared.threshold
@click.option(
    "--notify", multiple=True, metavar="URL", help="Send alerts to this Apprise address. May be repeated."
)
@click.option(
    "--disk-gb", type=click.FloatRange(0), metavar="GB", help="For snapshots and clips; 10 by default."
)
@click.option("--clips/--no-clips", default=True, help="Save a clip of each event.")
@shared.report
@click.option("--once", is_flag=True, help="Stop where the footage ends, instead of waiting for more.")
@shared.choice("--transport", "tcp udp", "For RTSP; tcp by default.")
@click.option(
    "--timeout-seconds",
    type=click.FloatRange(0, min_open=True),
    metavar="S",
    help="A camera that is silent for so long is offline; 10 by default.",
)
@shared.network
@click.option("--json", "as_json", is_flag=True, help="Print each event as its line of events.jsonl.")
@click.option("--progress/--no-progress", default=True, help="Log each camera's status every minute.")
def watch_command(as_json: bool, **options: Any) -> None:
    """Watch cameras and recorders, and announce events as they start and end.

    A SOURCE is an rtsp:// or http:// address, a local camera's number, a recorder's folder or a video.
    In an address, ${NAME} stands for that environment variable.
    """
    with pipeline.watch(**_given(options)) as watch:

        def print_events() -> None:
            for event in watch:
                text = event.to_line() if as_json else str(event)
                click.echo(text.encode(errors="backslashreplace").decode())

        try:
            print_events()
        except KeyboardInterrupt:  # the usual way to end, so no failure
            watch.stop()
            print_events()
            sys.exit(0)
    sys.exit(1 if watch.failed else 0)


@lasvad.command("manifest")
@click.argument("benchmark", metavar="ucf-crime|xd-violence|shanghaitech")
@shared.output("CSV", "The manifest to write.")
@click.option(
    "--annotations", required=True, metavar="DIR", help="The benchmark's official lists and intervals."
)
@click.option("--videos", metavar="DIR", help="The folder that holds its videos, at any depth.")
@click.option(
    "--frames", multiple=True, metavar="CSV", help="Or their lengths, in columns `video` and `frames`."
)
@shared.flag("--validation", "Mark the 310 UCF-Crime training videos that the manual validates on as `val`.")
@click.option("--overwrite", is_flag=True, help="Replace a manifest that holds something else.")
@shared.reporting
def manifest_command(as_json: bool, **options: Any) -> None:
    """Write a benchmark's manifest from its official files."""
    result = pipeline.manifest(**_given(options))
    _finish(summaries.manifest(result), result.to_json(), as_json, result.failed)


@lasvad.command("import")
@shared.dataset
@shared.output("STORE", "The feature store to create or update.")
@click.option(
    "--features", required=True, type=shared.FOLDER, metavar="DIR", help="The folder of feature files."
)
@shared.choice("--layout", f"{shared.LAYOUTS} video-features", "By default, the files decide.")
@shared.normal
@click.option("--stream", metavar="NAME", help="Which of video_features' streams, such as rgb or flow.")
@click.option("--encoder", metavar="NAME", help="clip if they are OpenAI ViT-B/16 embeddings, else unknown.")
@click.option("--only-crops", type=_numbers, metavar="K,...", help="Take only these crops, counted from 0.")
@click.option("--segments", type=int, metavar="N", help="Each video is pooled into N rows.")
@click.option("--stride-frames", type=int, metavar="N", help="Each row stands for N frames.")
@click.option(
    "--fps", type=float, metavar="RATE", help="For folders of images, and videos that are not at hand."
)
@shared.reporting
def import_command(as_json: bool, **options: Any) -> None:
    """Put published features into a store."""
    result = pipeline.import_features(**_given(options))
    _finish(summaries.imported(result), result.to_json(), as_json, result.failed)


@lasvad.command("compare")
@click.argument("store", type=shared.FOLDER)
@click.argument("other", type=shared.FOLDER, metavar="STORE")
@shared.reporting
def compare_command(as_json: bool, **options: Any) -> None:
    """Say how close two stores' features are, and what may explain a gap."""
    result = data.compare(**options)
    _finish(summaries.comparison(result), result.to_json(), as_json)


@lasvad.command("export")
@click.argument("store", type=shared.FOLDER)
@shared.output("DIR", "Where the files go.")
@shared.choice("--layout", shared.LAYOUTS, "npy by default.")
@click.option(
    "--dataset", type=shared.DATASET, metavar="DATASET", help="Write only its videos, and its lists."
)
@shared.normal
@click.option("--overwrite", is_flag=True, help="Replace files that hold something else.")
@shared.reporting
def export_command(as_json: bool, **options: Any) -> None:
    """Write a store's features as plain files."""
    paths = data.export(**_given(options))
    content = {"files": list(map(str, paths)), "lists": list(map(str, paths.lists)), "failed": paths.failed}
    _finish(f"{options['output']}: {len(paths) + len(paths.lists)} files", content, as_json, paths.failed)


@lasvad.command("prune")
@click.argument("store", type=shared.FOLDER)
@click.option(
    "--dataset", type=shared.DATASET, metavar="DATASET", help="Also remove the videos that it does not list."
)
@shared.normal
@click.option("--dry-run", is_flag=True, help="Only say what would be removed.")
@shared.reporting
def prune_command(as_json: bool, **options: Any) -> None:
    """Remove a store's superseded features, and those of videos that have left."""
    result = data.prune(**_given(options))
    _finish(summaries.pruning(result), result.to_json(), as_json)


@lasvad.command("inspect")
@click.argument("path", type=shared.FOLDER, metavar="STORE_OR_RUN")
@shared.as_json
def inspect_command(path: str, as_json: bool) -> None:
    """Describe a store or a run."""
    summary = pipeline.inspect(path)
    _finish(summaries.fields(summary), summary, as_json)


@lasvad.command("doctor")
@shared.device
@shared.flag("--download", "Fetch the weights that are not here yet, to try them too.")
@shared.as_json
def doctor_command(as_json: bool, **options: Any) -> None:
    """Say which devices, decoders and weights work here, and why not."""
    result = extract.doctor(**_given(options))
    _finish(summaries.diagnosis(result), asdict(result), as_json)


def main(arguments: list[str] | None = None) -> None:
    """Run a command and exit.

    The status: 0 done; 1 done, but some videos failed; 2 bad call or bad input; 130 interrupted.
    """
    log = logging.getLogger("lasvad")
    log.handlers, log.propagate = [logging.StreamHandler()], False
    log.setLevel(logging.WARNING if _follows() else logging.INFO)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # a scheduler's stop saves work as Ctrl-C does
    try:
        sys.exit(lasvad.main(arguments, "lasvad", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        message, status = error.format_message(), 2
    except click.ClickException as error:
        message, status = f"error: {error.format_message()} See `lasvad --help`.", 2
    except (InputError, PluginError) as error:
        message, status = f"error: {' '.join(str(error).splitlines())}", 2
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        message, status = (
            f"error: {place}{error.strerror or error}; check the path, its permissions and free space",
            2,
        )
    except click.Abort:
        message, status = "interrupted; the same command continues from here", 130
    click.echo(message, err=True)
    sys.exit(status)
