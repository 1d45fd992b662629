"""`doctor`: which devices, decoders and weights work on this machine, found by trying them."""

import os
import platform
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch

from ..data.errors import InputError
from ..data.versions import installed_version
from ..models.encoders.registry import find_encoder, plugin_encoders
from .devices import resolve_device, resolve_devices
from .extractor import FeatureExtractor
from .recipe import Recipe, load_recipe, shipped_recipes, weights_errors
from .threads import core_count
from .video.probe import probe_decoders

_PACKAGES = ("lasvad", "torch", "av", "open_clip_torch", "timm", "transformers", "decord", "ray")


@dataclass(frozen=True)
class Check:
    """The outcome of trying one device, decoder or encoder."""

    works: bool
    detail: str
    """What was found, or why it does not work and what to do."""


@dataclass(frozen=True)
class Diagnosis:
    """What `doctor` found."""

    versions: dict[str, str | None]
    devices: dict[str, Check]
    decoders: dict[str, Check]
    weights: dict[str, Check]
    """By the recipes that share them, and then by the names of plugins' encoders."""

    def __repr__(self) -> str:
        devices = [name for name, check in self.devices.items() if check.works]
        decoders = [name for name, check in self.decoders.items() if check.works]
        return f"Diagnosis(working devices {devices}, working decoders {decoders})"


def doctor(*, device: str = "auto", download: bool = False) -> Diagnosis:
    """Try the devices, and the decoders and weights on `device`. Only `download` uses the network."""
    chosen = resolve_device(device)
    devices = {"cpu": Check(True, f"{core_count()} cores, {torch.backends.cpu.get_cpu_capability()}")}
    if no_gpu := _why_no_gpu():
        devices["cuda"] = Check(False, no_gpu)
    else:
        devices |= {str(gpu): _tried(partial(_gpu, gpu)) for gpu in resolve_devices("cuda")}
    decoders = {name: Check(not why, why or "decodes H.264") for name, why in probe_decoders(chosen).items()}
    recipes_by_weights: dict[str | None, list[str]] = {}
    for name in shipped_recipes():
        recipes_by_weights.setdefault(load_recipe(name).pretrained, []).append(name)
    weights = {
        ", ".join(names): _tried(partial(_weights, load_recipe(names[0]), chosen, download))
        for names in recipes_by_weights.values()
    }
    with weights_errors():
        weights |= {name: _tried(partial(_plugin, name, chosen, download)) for name in plugin_encoders()}
    versions = {"python": platform.python_version(), **{name: installed_version(name) for name in _PACKAGES}}
    return Diagnosis(versions, devices, decoders, weights)


def _tried(attempt: Callable[[], str]) -> Check:
    try:
        return Check(True, attempt())
    except (InputError, RuntimeError) as error:
        return Check(False, str(error).partition("\n")[0])


def _why_no_gpu() -> str | None:
    if not torch.backends.cuda.is_built():
        return "this PyTorch was built without CUDA; for a GPU, install a build that has it"
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.cuda.init()
    except RuntimeError as error:
        reason = str(error).partition(". ")[0]
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        return reason if visible is None else f"{reason}; CUDA_VISIBLE_DEVICES is '{visible}'"
    return None


def _gpu(device: torch.device) -> str:
    ones = torch.ones(8, 8, device=device, dtype=torch.float16)
    (ones @ ones).cpu()  # fails if this PyTorch has no kernels for the card
    free_bytes, total_bytes = torch.cuda.mem_get_info(device)
    return f"{torch.cuda.get_device_name(device)}, {free_bytes / 1e9:.0f} of {total_bytes / 1e9:.0f} GB free"


def _plugin(name: str, device: torch.device, download: bool) -> str:
    if name.endswith(":"):
        return "a plugin's family of encoders"
    recipe = load_recipe(name)
    if not download:  # its `__init__` may fetch weights
        return "a plugin's encoder; `doctor --download` also builds and runs it"
    return _weights(recipe, device, download)


def _weights(recipe: Recipe, device: torch.device, download: bool) -> str:
    if recipe.pretrained and not download:
        with weights_errors():
            file = find_encoder(recipe.encoder).published_weights(recipe.encoder, recipe.pretrained)
        if file and not file.cached():
            raise InputError(f"not downloaded yet; first use, or `doctor --download`, fetches {file.url}")
    encoder = FeatureExtractor(recipe, device=device)
    encoder.batch_size = 1
    shape = 1, recipe.clip_frames, 3, recipe.crop_size, recipe.crop_size
    if not encoder.encode(torch.full(shape, 128, dtype=torch.uint8, device=device)).isfinite().all():
        raise InputError(f"{encoder.weights_file()}: gives features that are not finite; use --device cpu")
    return f"{encoder.weights_file()} runs on {device}"
