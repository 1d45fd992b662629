"""Settings as people type them, `lasvad.width=64`, laid over a config."""

import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...data.errors import InputError
from ...data.files.settings import read_mapping
from ...models.heads.registry import HEADS
from .config import ConfigLike, TrainConfig, load_config

Overrides = Mapping[str, Any] | Iterable[str] | str
"""Values by their dotted keys, or `KEY=VALUE` texts."""

_NULL_WORDS = ("null", "none", "~")


def read_overrides(given: Overrides, option: str) -> dict[str, Any]:
    """Return the values by their dotted keys. `option` is what messages call them."""
    if isinstance(given, Mapping):
        pairs = _flattened(given)
    else:
        texts = [given] if isinstance(given, str) else given
        pairs = [_key_and_value(text, option) for text in texts]
    overrides: dict[str, Any] = {}
    for key, value in pairs:
        if key in overrides:
            raise InputError(f"{option}: {key} is given twice; give it once")
        overrides[key] = value
    return overrides


def split_values(text: str) -> list[str]:
    """Split at the commas that are outside brackets: `[1,2],3` is two values."""
    return [part.strip() for part in re.split(r",(?![^\[]*\])", text)]


def with_overrides(
    config: ConfigLike | None, preset: str | None, overrides: Mapping[str, Any], option: str
) -> dict[str, Any]:
    """Return the values of `config` with `overrides` on top, checked together with the preset."""
    load_config(config, preset)  # so that a fault in the file is reported as the file's
    if isinstance(config, TrainConfig):
        values = config.model_dump(exclude_unset=True)
    elif config is None or isinstance(config, Mapping):
        values = dict(config or {})
    else:
        values = read_mapping(Path(config))
    for key, value in overrides.items():
        values = _with_value(values, key, _meant(key, value))
    try:
        load_config(values, preset)
    except InputError as error:
        raise InputError(f"{option}: {str(error).removeprefix('the config: ')}") from None
    return values


def require_effect(keys: Iterable[str], heads: Collection[str], option: str) -> None:
    """Refuse a setting of a head that is not among the `heads` that will train."""
    for key in keys:
        section = key.partition(".")[0]
        if section not in heads and section in HEADS.classes():
            raise InputError(
                f"{option}: {key} would change nothing, as the head is {', '.join(sorted(heads))}; "
                f"set head={section} too, or leave it out"
            )


def refuse_backbone_settings(keys: Iterable[str], option: str) -> None:
    """Refuse the settings of finetuning, for runs that do not finetune."""
    for key in keys:
        if key.startswith("backbone."):
            raise InputError(f"{option}: {key} would change nothing in a frozen backbone; add --finetune")


def training_config(assignments: Overrides, options: Mapping[str, Any]) -> dict[str, Any]:
    """Turn `--set` into the `config` of a call to `train` that has these other `options`."""
    overrides = read_overrides(assignments, "--set")
    for key in overrides:
        name = "blocks" if key == "backbone.blocks" else key
        if name in options:
            raise InputError(f"--set: {key} is also given as --{name}; give it once")
    preset = options.get("preset")
    values = with_overrides(options.get("config"), preset, overrides, "--set")
    settings = load_config(values, preset, head=options.get("head"))
    require_effect(overrides, [settings.head], "--set")
    if not (settings.finetune or options.get("finetune")):
        refuse_backbone_settings(overrides, "--set")
    return values


def _key_and_value(text: str, option: str) -> tuple[str, str]:
    key, _, value = (part.strip() for part in text.partition("="))
    if not key or not value:
        raise InputError(f"{option}: '{text}' is not KEY=VALUE; write it as in learning_rate=1e-3")
    return key, value


def _flattened(values: Mapping[str, Any], prefix: str = "") -> list[tuple[str, Any]]:
    pairs = []
    for name, value in values.items():
        if isinstance(value, Mapping):
            pairs += _flattened(value, f"{prefix}{name}.")
        else:
            pairs.append((f"{prefix}{name}", value))
    return pairs


def _with_value(values: Mapping[str, Any], key: str, value: Any) -> dict[str, Any]:
    name, _, rest = key.partition(".")
    if rest:
        section = values.get(name)
        value = _with_value(section if isinstance(section, Mapping) else {}, rest, value)
    return {**values, name: value}


def _meant(key: str, value: Any) -> Any:
    """Choose the reading of a text that the setting accepts: `none` is null to one and a word to another."""
    if not isinstance(value, str):
        return value
    readings = [_parsed(value), value, value.lower(), [_parsed(value)]]
    for reading in readings:
        with suppress(InputError):
            load_config(_with_value({}, key, reading))
            return reading
    return readings[0]


def _parsed(text: str) -> Any:
    """Read a list, a number or null. Words such as `off` stay text, which a setting reads by its own type."""
    if text.startswith("[") and text.endswith("]"):
        return [_parsed(item) for item in split_values(text[1:-1]) if item]
    if len(items := split_values(text)) > 1:
        return [_parsed(item) for item in items]
    if text.lower() in _NULL_WORDS:
        return None
    for number_type in (int, float):
        with suppress(ValueError):
            return number_type(text)
    return text
