"""The rows of an experiment's table: each a name, its settings and where its features come from."""

import os
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from ...data.errors import InputError, closest
from ...data.files.atomic import PathLike
from ...data.files.settings import read_mapping, validated
from ..run.config import CommonConfig, ConfigLike, TrainConfig, load_config
from ..run.overrides import (
    Overrides,
    read_overrides,
    refuse_backbone_settings,
    require_effect,
    split_values,
    with_overrides,
)

NamedRows = Mapping[str, Overrides | None] | Sequence[str] | PathLike
"""Settings by the row's name, `NAME: KEY=VALUE ...` texts, or a file of the former."""

MAX_ROWS = 1000
_UNSET_WORDS = ("none", "null", "default")


class _Options(BaseModel):
    """The keys of a row that are options of `train`, not training settings."""

    store: Any = None
    preset: str | None = None
    descriptions: Path | None = None
    recipe: Any = None
    crops: int | None = None
    stride_seconds: float | None = None
    fast: bool | None = None
    train: bool = True


@dataclass(frozen=True)
class Row:
    """One way to make a detector, which is tried with every seed and fold."""

    name: str
    keys: dict[str, Any]
    """What sets it apart from the other rows, as it was given."""
    config: TrainConfig | None
    """None if nothing is trained, and descriptions alone score."""
    descriptions: Path | None
    stores: tuple[Path, ...]
    recipe_options: dict[str, Any]


def plan_rows(
    shared: Mapping[str, Any], vary: Overrides, named: NamedRows, config: ConfigLike | None
) -> list[Row]:
    """Cross the `named` rows with every combination of `vary`, all on top of the `shared` keys."""
    varied = _read_varied(vary)
    named_keys = _read_named(named) or {"": {}}
    for key in varied:
        if key in shared or any(key in keys for keys in named_keys.values()):
            raise InputError(f"--vary: {key} is also given a fixed value; give it once")
    count = len(named_keys)
    for values in varied.values():
        count *= len(values)
    if count > MAX_ROWS:
        raise InputError(f"--vary gives {count:,} rows, and the limit is {MAX_ROWS:,}; give fewer values")

    rows = []
    for (name, own), *values in product(named_keys.items(), *varied.values()):
        combination = dict(zip(varied, values, strict=True))
        parts = [name, *(f"{key}={value_text(value)}" for key, value in combination.items())]
        rows.append(_row(", ".join(filter(None, parts)), shared, own | combination, config))
    all_keys = [*shared, *(key for row in rows for key in row.keys)]
    if heads := {row.config.head for row in rows if row.config}:
        require_effect(all_keys, heads, "the experiment")
    for row in rows:
        if row.config and "head" not in varied:
            own_keys = [key for key in row.keys if key not in varied]
            require_effect(own_keys, [row.config.head], f"the row '{row.name}'")
    if not any(row.config and row.config.finetune for row in rows):
        refuse_backbone_settings(all_keys, "the experiment")
    asked_heads = {row.config.head for row in rows if row.config and row.config.asks_for_head}
    return [_with_head(row) if row.config and row.config.head in asked_heads else row for row in rows]


def _with_head(row: Row) -> Row:
    """Have a row train its head, as another row does, or the two would differ by more than their keys."""
    assert row.config
    if row.config.train_head is not None or row.config.asks_for_head:
        return row
    return replace(row, config=load_config(row.config, train_head=True))


def value_text(value: object) -> str:
    """Write a key's value as it would be typed."""
    if isinstance(value, list | tuple):
        return f"[{','.join(map(value_text, value))}]"
    if isinstance(value, bool):
        return "on" if value else "off"
    return "null" if value is None else str(value)


def _read_varied(vary: Overrides) -> dict[str, list[Any]]:
    varied = {}
    for key, given in read_overrides(vary, "--vary").items():
        if isinstance(given, str):
            values = split_values(given)
        else:
            values = list(given) if isinstance(given, Iterable) else [given]
        texts = list(map(value_text, values))
        if not texts or "" in texts or len(set(texts)) < len(texts):
            raise InputError(f"--vary: {key} has an empty or repeated value in '{given}'; list each once")
        varied[key] = values
    return varied


def _read_named(named: NamedRows) -> dict[str, dict[str, Any]]:
    source = "--row"
    if isinstance(named, str | os.PathLike):
        source, named = str(named), read_mapping(Path(named))
        if not named:
            raise InputError(f"{source}: holds no rows; write lines such as `no ACC: {{lasvad.acc: off}}`")
    pairs: list[tuple[str, Any]] = []
    if isinstance(named, Mapping):
        pairs += named.items()
    else:
        for text in named:
            pairs.append(_name_and_keys(text))

    rows = {}
    for name, keys in pairs:
        place = f"{source}, '{name}'"
        if name in rows:
            raise InputError(f"{place}: two rows have this name; rename one")
        if isinstance(keys, str):
            keys = _words(keys, place)
        is_texts = isinstance(keys, list) and all(isinstance(item, str) for item in keys)
        if not (keys is None or is_texts or isinstance(keys, Mapping)):
            raise InputError(f"{place}: {keys!r:.40} is not a row's settings; write {{KEY: VALUE}} there")
        rows[str(name)] = read_overrides(keys or {}, place)
    return rows


def _name_and_keys(text: str) -> tuple[str, str]:
    """Split `NAME: KEY=VALUE ...`. A row that has only settings is named by them."""
    name, colon, keys = text.partition(": ")
    if not colon and ":" in text.partition("=")[0]:
        name, colon, keys = text.partition(":")
    if not colon and "=" in text:
        keys = text
    return name.strip(), keys


def _words(text: str, place: str) -> list[str]:
    """Split at spaces that are outside quotes and do not follow a comma, as in `[20, 30]`."""
    try:
        return shlex.split(text.replace(", ", ","))
    except ValueError:
        raise InputError(f"{place}: a quote is not closed in {text}; close or remove it") from None


def _row(name: str, shared: Mapping[str, Any], own: dict[str, Any], config: ConfigLike | None) -> Row:
    place = f"the row '{name}'" if name else "--set"
    keys = {**shared, **own}
    if "seed" in keys:
        raise InputError(f"{place}: an experiment sets the seed itself; give --seeds N")
    given = {key: _unless_unset(keys.pop(key)) for key in _Options.model_fields if key in keys}
    for key in keys:
        if key not in CommonConfig.model_fields and (meant := closest(key, _Options.model_fields)):
            raise InputError(f"{place}: unknown setting '{key}'; did you mean '{meant}'?")
    options = validated(_Options, given, place)
    settings = load_config(with_overrides(config, options.preset, keys, place), options.preset)
    recipe_options = {key: getattr(options, key) for key in ("recipe", "crops", "stride_seconds", "fast")}
    return Row(
        name=name or settings.head,
        keys=own,
        config=settings if options.train else None,
        descriptions=options.descriptions,
        stores=_store_paths(options.store),
        recipe_options={key: value for key, value in recipe_options.items() if value is not None},
    )


def _unless_unset(value: Any) -> Any:
    return None if isinstance(value, str) and value.lower() in _UNSET_WORDS else value


def _store_paths(store: Any) -> tuple[Path, ...]:
    """Read one store, a list of them, or `A+B`."""
    if isinstance(store, str) and not Path(store).exists():
        return tuple(Path(part.strip()).expanduser() for part in store.split("+"))
    if isinstance(store, str | os.PathLike):
        return (Path(store),)
    return tuple(map(Path, store or ()))
