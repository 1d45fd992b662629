"""The command line. Each command calls one Python function, imported late so that `--help` is instant."""

import json
import logging
import os
import signal
import sys
from collections.abc import Callable, Mapping
from typing import Any

import click

from .. import data, extract, pipeline
from ..data.errors import InputError
from . import summaries

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def _options(*decorators: Decorator) -> Decorator:
    def apply(function: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


def _output(metavar: str, meaning: str, default: str | None = None) -> Decorator:
    settings: dict[str, Any] = {"default": default, "show_default": True} if default else {"required": True}
    return click.option("-o", "--output", metavar=metavar, help=meaning, **settings)


_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object instead of text.")
_reporting = _options(
    _json, click.option("--progress/--no-progress", default=True, help="Show progress bars.")
)
_network = _options(
    click.option(
        "--weights", metavar="FILE|RUN", help="The encoder's: a checkpoint, a finetuned run, or `random`."
    ),
    click.option("--device", default="auto", metavar="D", help="auto (default), cpu, cuda or cuda:N."),
)
_hardware = _options(
    _network, click.option("--decoder", default="auto", metavar="D", help="auto (default), pyav or nvdec.")
)
_recipe = _options(
    click.option(
        "--recipe",
        metavar="NAME",
        help="clip (default), c3d, c3d-snippets, i3d, vadclip, sultani, tacnet, rtfm, xd, "
        "an open_clip MODEL/TAG, or a file.",
    ),
    click.option("--crops", type=int, metavar="N", help="1, 3, 5 or 10, instead of the recipe's."),
    click.option(
        "--stride-seconds", type=float, metavar="S", help="A snippet every S seconds, at any frame rate."
    ),
)
_store = click.option("--store", metavar="STORE", help="Use these features, and add any that are missing.")
_scorer = _options(
    click.option("--model", metavar="RUN", help="A trained run. Without one, descriptions alone score."),
    click.option(
        "--classes", metavar="NAMES|FILE", help="Without a model: fire,fall or a file of descriptions."
    ),
    _store,
)


def _numbers(text: str) -> list[int]:
    return [int(number) for number in text.split(",")]


def _given(options: dict[str, Any]) -> dict[str, Any]:
    """Options that were left out take the Python function's defaults."""
    return {name: value for name, value in options.items() if value not in (None, ())}


def _follows() -> bool:
    """Under torchrun, the first process speaks for all."""
    return "LOCAL_RANK" in os.environ and os.environ.get("RANK", "0") != "0"


def _finish(text: str, content: Any, as_json: bool, failed: Mapping[str, str] | None = None) -> None:
    click.echo(json.dumps(content) if as_json else text.encode(errors="backslashreplace").decode())
    for reason in (failed or {}).values():
        click.echo(f"failed: {reason}", err=True)
    sys.exit(1 if failed else 0)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="lasvad")
def lasvad() -> None:
    """Video anomaly detection, learnt from one label per video.

    A DATASET is a video, a folder of videos whose subfolders are classes, or a CSV manifest.
    """


@lasvad.command("demo")
@_options(_output("DIR", "Where everything goes.", "lasvad-demo"), _network, _reporting)
def demo_command(as_json: bool, **options: Any) -> None:
    """Draw a small video set and take it through every stage."""
    result = pipeline.demo(**_given(options))
    _finish(summaries.demo(result), result.to_json(), as_json)


@lasvad.command("extract")
@click.argument("dataset")
@_options(_output("STORE", "The feature store to create or update."), _recipe, _hardware, _reporting)
def extract_command(as_json: bool, **options: Any) -> None:
    """Turn videos into features. Running again does only what is missing or changed."""
    result = extract.extract(**_given(options))
    _finish(summaries.extraction(result), result.to_json(), as_json, result.failed)


@lasvad.command("train")
@click.argument("dataset")
@_options(_output("RUN", "The run folder to create or resume."), _store, _recipe)
@click.option("--head", metavar="NAME", help="lasvad (default), tacnet or mil.")
@click.option(
    "--finetune", is_flag=True, default=None, help="Then train the backbone too, from the raw video."
)
@click.option("--blocks", metavar="N|all", help="How many of its last blocks train; 2 by default.")
@click.option("--epochs", type=int, metavar="N", help="By default, as many as suit the dataset.")
@click.option("--seed", type=int, metavar="N", help="0 by default.")
@click.option(
    "--preset", metavar="NAME", help="The paper's settings: ucf-crime, xd-violence, shanghaitech or tacnet."
)
@click.option("--config", metavar="FILE", help="Settings, in YAML or JSON.")
@click.option("--descriptions", metavar="FILE", help="Your own descriptions of the classes, in YAML or JSON.")
@click.option(
    "--cache-gb", type=float, metavar="GB", help="Memory for features; those that do not fit stream."
)
@_options(_hardware, _reporting)
def train_command(as_json: bool, **options: Any) -> None:
    """Train a detector. The same command again resumes it."""
    result = pipeline.train(**_given(options))
    if _follows():
        sys.exit(0)  # torchrun would take a status of 1 for a crash, and stop the process that reports
    _finish(summaries.training(result), result.to_json(), as_json, result.failed)


@lasvad.command("evaluate")
@click.argument("dataset")
@_options(_output("DIR", "For the figures and any new features.", "lasvad-evaluation"), _scorer)
@click.option("--scores", metavar="NPZ", help="Another method's per-frame scores, keyed by video id.")
@click.option("--split", metavar="NAME", help="test (default), val, train or all.")
@click.option(
    "--protocol", metavar="NAME", help="lasvad (default), or vadclip or rtfm to match their tables."
)
@click.option("--resamples", type=int, metavar="N", help="Bootstrap resamples (default 1000); 0 for none.")
@_options(_hardware, _reporting)
def evaluate_command(as_json: bool, **options: Any) -> None:
    """Measure a detector against a dataset's labels."""
    result = pipeline.evaluate(**_given(options))
    _finish(summaries.evaluation(result), result.to_json(), as_json, result.failed)


@lasvad.command("detect")
@click.argument("videos", nargs=-1, required=True, metavar="VIDEO_OR_FOLDER...")
@_options(_output("DIR", "For events, scores and features.", "lasvad-detections"), _scorer)
@click.option("--threshold", type=float, metavar="SCORE", help="Report events that pass this score, 0 to 1.")
@_options(_hardware, _reporting)
def detect_command(as_json: bool, **options: Any) -> None:
    """Find timed, named events in videos."""
    result = pipeline.detect(**_given(options))
    _finish(summaries.detections(result, options["output"]), result.to_json(), as_json, result.failed)


@lasvad.command("manifest")
@click.argument("benchmark", metavar="ucf-crime|xd-violence|shanghaitech")
@_output("CSV", "The manifest to write.")
@click.option(
    "--annotations", required=True, metavar="DIR", help="The benchmark's official lists and intervals."
)
@click.option("--videos", metavar="DIR", help="The folder that holds its videos, at any depth.")
@click.option(
    "--frames", multiple=True, metavar="CSV", help="Or their lengths, in columns `video` and `frames`."
)
@click.option("--overwrite", is_flag=True, help="Replace a manifest that holds something else.")
@_reporting
def manifest_command(as_json: bool, **options: Any) -> None:
    """Write a benchmark's manifest from its official files."""
    result = pipeline.manifest(**_given(options))
    _finish(summaries.manifest(result), result.to_json(), as_json, result.failed)


@lasvad.command("import")
@click.argument("dataset")
@_output("STORE", "The feature store to create or update.")
@click.option("--features", required=True, metavar="DIR", help="The folder of feature files.")
@click.option(
    "--layout", metavar="NAME", help="npy, vadclip, rtfm, xd or sultani; by default the files tell."
)
@click.option("--encoder", metavar="NAME", help="clip if they are OpenAI ViT-B/16 embeddings, else unknown.")
@click.option("--only-crops", type=_numbers, metavar="K,...", help="Take only these crops, counted from 0.")
@click.option("--segments", type=int, metavar="N", help="Each video is pooled into N rows.")
@click.option("--stride-frames", type=int, metavar="N", help="Each row stands for N frames.")
@click.option("--fps", type=float, metavar="RATE", help="For videos that are not at hand (default 30).")
@_reporting
def import_command(as_json: bool, **options: Any) -> None:
    """Put published features into a store."""
    result = pipeline.import_features(**_given(options))
    _finish(summaries.imported(result), result.to_json(), as_json, result.failed)


@lasvad.command("compare")
@click.argument("store")
@click.argument("other", metavar="STORE")
@_reporting
def compare_command(as_json: bool, **options: Any) -> None:
    """Say how close two stores' features are, and what may explain a gap."""
    result = data.compare(**options)
    _finish(summaries.comparison(result), result.to_json(), as_json)


@lasvad.command("export")
@click.argument("store")
@_output("DIR", "Where the files go.")
@click.option("--layout", metavar="NAME", help="npy (default), vadclip, rtfm, xd or sultani.")
@click.option("--overwrite", is_flag=True, help="Replace files that hold something else.")
@_reporting
def export_command(as_json: bool, **options: Any) -> None:
    """Write a store's features as plain files."""
    paths = data.export(**_given(options))
    _finish(f"{options['output']}: {len(paths)} files", {"files": list(map(str, paths))}, as_json)


@lasvad.command("inspect")
@click.argument("path", metavar="STORE_OR_RUN")
@_json
def inspect_command(path: str, as_json: bool) -> None:
    """Describe a store or a run."""
    summary = pipeline.inspect(path)
    _finish(summaries.fields(summary), summary, as_json)


def main(arguments: list[str] | None = None) -> None:
    """Exit status: 0 done; 1 done, but some videos failed; 2 bad call or bad input; 130 interrupted."""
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
    except InputError as error:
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
