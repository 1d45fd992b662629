"""YAML and JSON files, checked against a pydantic model, with one-line errors."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from ..errors import InputError, closest
from .atomic import read_text

Model = TypeVar("Model", bound=BaseModel)


class _Loader(yaml.SafeLoader):
    """Names stay as typed (YAML would make a class `01` a number, and `off` False), and none may repeat."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        names = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in names:
                    raise yaml.YAMLError(f"line {key.start_mark.line + 1}: '{key.value}' is given twice")
                names.add(key.value)
                key.tag = self.DEFAULT_SCALAR_TAG
        return super().construct_mapping(node, deep)


class _TextLoader(_Loader):
    """Values stay as typed too, unless they are empty."""


for _kind in ("bool", "float", "int", "timestamp", "value"):
    _TextLoader.add_constructor(f"tag:yaml.org,2002:{_kind}", lambda _, node: node.value)


def parse_text(text: str, path: Path, *, as_text: bool = False) -> Any:
    """Parse the YAML or JSON of the file `path`. With `as_text`, YAML makes no numbers, dates or booleans."""
    try:
        if path.suffix.lower() == ".json":
            return json.loads(text)
        return yaml.load(text, _TextLoader if as_text else _Loader)
    except (yaml.YAMLError, json.JSONDecodeError) as error:
        raise InputError(f"{path}: {' '.join(str(error).split())}; correct the syntax there") from error


def read_mapping(path: Path) -> dict[str, Any]:
    """Read a YAML or JSON file of `name: value` pairs."""
    text = re.sub(r"(?m)^```\w*\s*?$", "", read_text(path))  # a language model's answer comes fenced
    content = parse_text(text, path)
    if not isinstance(content, dict | None):
        raise InputError(f"{path}: expected `name: value` lines, found {type(content).__name__}")
    return content or {}


def validated(model: type[Model], values: Mapping[str, Any], source: object) -> Model:
    """Build `model` from `values`. An error names `source`, the setting, and what would be accepted."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
        setting = ".".join(map(str, problem["loc"]))
        if problem["type"] == "extra_forbidden":
            known = list(_setting_names(model))
            moved = [name for name in known if name.rpartition(".")[2] == problem["loc"][-1]]
            meant = moved[0] if moved else closest(setting, known)
            remedy = f"did you mean '{meant}'?" if meant else f"the settings are {', '.join(known)}"
            raise InputError(f"{source}: unknown setting '{setting}'; {remedy}") from error
        found = f"{setting} is {problem['input']!r:.60}: " if setting else ""
        raise InputError(f"{source}: {found}{problem['msg'].removeprefix('Value error, ')}") from error


def _setting_names(model: type[BaseModel]) -> list[str]:
    names = []
    for name, field in model.model_fields.items():
        if isinstance(field.default, BaseModel):
            names += [f"{name}.{inner}" for inner in _setting_names(type(field.default))]
        else:
            names.append(name)
    return names


def differences(have: Mapping[str, Any], want: Mapping[str, Any], prefix: str = "") -> list[str]:
    """List one `field: have, not want` for each field in which two JSON objects differ."""
    found = []
    for key in dict.fromkeys([*have, *want]):
        left, right = have.get(key), want.get(key)
        if isinstance(left, dict) and isinstance(right, dict):
            found += differences(left, right, f"{prefix}{key}.")
        elif left != right:
            found.append(f"{prefix}{key}: {_shown(left)}, not {_shown(right)}")
    return found


def _shown(value: object) -> str:
    return "unset" if value is None else f"{value!s:.40}"
