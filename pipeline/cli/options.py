"""The command line's shared options. What can be checked without importing torch is checked here, at once."""

import atexit
import gc
import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from ...data.datasets.boxes import parse_ignore, parse_region
from ...data.errors import InputError, closest, require_dataset
from ...extract.devices import device_names
from ...models.registry import has_plugins, load_plugin

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

RECIPES = (
    "clip-whole",
    "clip",
    "c3d-snippets",
    "c3d",
    "i3d",
    "i3d-8x8",
    "vadclip",
    "sultani",
    "tacnet",
    "rtfm",
    "xd",
)
HEADS = ("lasvad", "tacnet", "rtfm", "mil")
FILE = click.Path(exists=True, dir_okay=False)
FOLDER = click.Path(exists=True, file_okay=False)


class Command(click.Command):
    """A command that takes `--plugin`, and refuses an option given twice, of which click keeps the last."""

    def __init__(self, *arguments: Any, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self.params.append(
            click.Option(
                ["--plugin"],
                type=FILE,
                multiple=True,
                is_eager=True,  # other options may name what it registers
                expose_value=False,
                callback=_load_plugins,
                help="A Python file that registers your own encoders or heads.",
            )
        )

    def parse_args(self, context: click.Context, arguments: list[str]) -> list[str]:
        _, _, given = self.make_parser(context).parse_args(list(arguments))
        for option, count in Counter(given).items():
            if count > 1 and isinstance(option, click.Option) and not (option.multiple or option.is_flag):
                raise click.UsageError(f"{option.opts[-1]} is given {count} times, but takes one value.")
        return super().parse_args(context, arguments)

    def invoke(self, context: click.Context) -> Any:
        if "weights" in context.params and not context.params.get("scores"):  # it runs a network
            _import_torch()
        return super().invoke(context)


def _import_torch() -> None:
    """Import torch, and keep the garbage collector from searching its many objects, which last for ever.

    That would take a fifth of a short command's time, during the imports and again at exit.
    """
    if "torch" in sys.modules:
        return
    gc.disable()
    try:
        import torch  # noqa: F401
    finally:
        gc.freeze()
        gc.enable()
    atexit.register(gc.freeze)


def _load_plugins(_context: click.Context, _option: click.Parameter, paths: tuple[str, ...]) -> None:
    for path in paths:
        load_plugin(path)


def _one_or_several(_context: click.Context, _option: click.Parameter, values: tuple[str, ...]) -> object:
    """Hand on one value as it is, and several as a list."""
    return list(values) if len(values) > 1 else next(iter(values), None)


def _weights_of_streams(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> object:
    """Refuse several `--weights`, unless the command can give each to a stream."""
    if len(values) > 1 and context.command.name not in ("train", "evaluate", "detect", "watch"):
        raise click.UsageError(f"--weights is given {len(values)} times, but takes one value.")
    return _one_or_several(context, option, values)


def together(*decorators: Decorator) -> Decorator:
    """Join several options into one decorator. The help lists them in this order."""

    def apply(function: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


def checked(check: Callable[[str], object]) -> Callable[[str], str]:
    """Make a click type that checks its text and hands it on unchanged."""

    def text(value: str) -> str:
        check(value)
        return value

    return text


def choice(name: str, choices: str, meaning: str) -> Decorator:
    """Make an option that takes one of the words in `choices`, in any case."""
    return click.option(name, type=click.Choice(choices.split(), case_sensitive=False), help=meaning)


def flag(name: str, meaning: str) -> Decorator:
    """Make a flag that, left out, leaves the matter to a config, a recipe or the function's default."""
    return click.option(name, is_flag=True, default=None, help=meaning)


def output(metavar: str, meaning: str, default: str | None = None) -> Decorator:
    """Make the `-o` option, which is required unless it has a `default`."""
    settings: dict[str, Any] = {"default": default, "show_default": True} if default else {"required": True}
    return click.option("-o", "--output", metavar=metavar, help=meaning, **settings)


def _require_recipe(name: str) -> None:
    """Refuse a misspelt recipe. Any other name may be an encoder's, which takes torch to find out."""
    if name.lower() in RECIPES or ":" in name or Path(name).is_file():
        return
    if (meant := closest(name, RECIPES)) and not has_plugins():
        raise InputError(
            f"'{name}' is no recipe or file; did you mean '{meant}'? For your own encoder, pass --plugin."
        )


def _head_name(name: str) -> str:
    """Spell a built-in head's name as it is registered. Any other has to be a plugin's."""
    if name.lower() in HEADS:
        return name.lower()
    if not has_plugins():
        raise InputError(f"'{name}' is not one of {', '.join(HEADS)}. For your own head, pass --plugin.")
    return name


def _require_weights(name: str) -> None:
    if name != "random" and not Path(name).exists():
        raise InputError(f"{name}: no such file; give a checkpoint, a run, or `random`.")


DATASET = checked(require_dataset)
dataset = click.argument("dataset", type=DATASET)
normal = click.option(
    "--normal", multiple=True, metavar="NAME", help="Another name for ordinary footage, such as NonViolence."
)
fps = click.option(
    "--fps",
    type=click.FloatRange(0, min_open=True),
    metavar="RATE",
    help="The frame rate of folders of images; 30 by default.",
)
area = together(
    click.option(
        "--region",
        type=checked(parse_region),
        metavar="L,T,R,B",
        help="Watch only this part, in fractions of the frame: 0.5,0,1,1 is the right half.",
    ),
    click.option(
        "--ignore",
        type=checked(parse_ignore),
        multiple=True,
        metavar="L,T,R,B",
        help="Blank out this part of the whole frame, such as a road or a clock. May be repeated.",
    ),
)
head = click.option(
    "--head", type=_head_name, metavar="NAME", help=f"{', '.join(HEADS)}, or a plugin's. lasvad by default."
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object instead of text.")
reporting = together(
    as_json, click.option("--progress/--no-progress", default=True, help="Show progress bars.")
)
device = click.option(
    "--device",
    type=checked(device_names),
    metavar="D",
    help="auto (default: every GPU, else the CPU), cpu, cuda, cuda:N, or a list such as cuda:0,cuda:2.",
)
network = together(
    click.option(
        "--weights",
        type=checked(_require_weights),
        multiple=True,
        callback=_weights_of_streams,
        metavar="FILE|RUN",
        help="For the encoder: a checkpoint, a finetuned run, or `random`.",
    ),
    device,
)
hardware = together(network, choice("--decoder", "auto pyav decord nvdec", "auto by default."))
fast = flag("--fast", "Approximate CLIP features, quicker on a CPU. They never mix with exact ones.")
recipe_name = click.option(
    "--recipe",
    type=checked(_require_recipe),
    metavar="NAME",
    help=f"{', '.join(RECIPES)}, an open_clip MODEL/TAG, timm:NAME, hf:REPO, "
    "pytorchvideo:NAME, a plugin's encoder, or a file. "
    "By default an existing store's own, or else clip-whole.",
)
recipe = together(
    recipe_name,
    click.option("--crops", type=click.Choice([1, 3, 5, 10]), help="Instead of the recipe's."),
    click.option(
        "--stride-seconds",
        type=click.FloatRange(0.001),
        metavar="S",
        help="A snippet every S seconds, at any frame rate.",
    ),
    fast,
)
store = click.option(
    "--store",
    type=click.Path(file_okay=False),
    multiple=True,
    callback=_one_or_several,
    metavar="STORE",
    help="Use these features, and add any that are missing. A new store is created. "
    "Repeat it to join several streams.",
)
model = together(
    click.option(
        "--model", type=FOLDER, metavar="RUN", help="A trained run. Without one, descriptions score."
    ),
    click.option(
        "--classes", metavar="NAMES|FILE", help="Without a model: fire,fall or a file of descriptions."
    ),
)
threshold = click.option(
    "--threshold", type=click.FloatRange(0, 1), metavar="SCORE", help="Events must pass this score."
)
report = click.option("--report/--no-report", default=True, help="Write report.html and its pictures.")
scorer = together(
    model,
    store,
    normal,
    fps,
    area,
    recipe_name,
    fast,
    threshold,
    report,
)
LAYOUTS = "npy vadclip rtfm xd sultani"
