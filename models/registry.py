"""Finding encoders and heads by name: ours, a user's own file's, and those of installed packages."""

import importlib
import importlib.metadata
import importlib.util
import pkgutil
import sys
import traceback
from collections.abc import Callable
from functools import cache
from hashlib import sha256
from os import PathLike
from pathlib import Path
from typing import Generic, TypeVar

Kind = TypeVar("Kind")

ENTRY_POINT_GROUP = "lasvad.plugins"
_plugin_files: list[Path] = []


class PluginError(ValueError):
    """A plugin cannot be loaded, or a name is taken or unknown. The message gives the remedy."""


class Registry(Generic[Kind]):
    """The subclasses of `base` by name. Every module of the package `built_in` may register some."""

    def __init__(self, noun: str, base: type[Kind], built_in: str) -> None:
        self._noun, self._base, self._built_in = noun, base, built_in
        self._classes: dict[str, type[Kind]] = {}

    def register(self, name: str) -> Callable[[type[Kind]], type[Kind]]:
        """Return a class decorator that makes the class known as `name`."""
        if not isinstance(name, str) or not name.strip():
            raise PluginError(f'give the {self._noun} a name, as in @register_{self._noun}("mine")')

        def add(cls: type[Kind]) -> type[Kind]:
            if not (isinstance(cls, type) and issubclass(cls, self._base)):
                raise PluginError(f"the {self._noun} '{name}' must be a subclass of {self._base.__name__}")
            if not cls.__module__.startswith(self._built_in):
                _import_modules(self._built_in)
            # A notebook's cell may define the same class again.
            if _full_name(taken := self._classes.get(name, cls)) != _full_name(cls):
                raise PluginError(f"the {self._noun} '{name}' is already {_full_name(taken)}; rename yours")
            self._classes[name] = cls
            return cls

        return add

    def find(self, name: str) -> type[Kind] | None:
        """Return the class of that name, if there is one. A name never decides which code is imported."""
        _import_modules(self._built_in)
        if name not in self._classes:
            _load_entry_points()
        return self._classes.get(name)

    def classes(self) -> dict[str, type[Kind]]:
        """Return every registered class by its name."""
        _import_modules(self._built_in)
        _load_entry_points()
        return dict(self._classes)


def load_plugin(path: str | PathLike[str]) -> None:
    """Run a Python file that registers encoders or heads. Loading it again does nothing."""
    file = Path(path).resolve()
    if file in _plugin_files:
        return
    name = f"lasvad_plugin_{sha256(bytes(file)).hexdigest()[:12]}"
    spec = importlib.util.spec_from_file_location(name, file)
    if not file.is_file() or spec is None or spec.loader is None:
        raise PluginError(f"{path}: not a Python file; give a .py file that registers an encoder or a head")
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(file)
        ]
        place = f"{path}, line {lines[-1]}" if lines else path
        raise PluginError(f"{place}: {type(error).__name__}: {error}; correct the plugin") from error
    _plugin_files.append(file)


def plugin_files() -> list[Path]:
    """List the files that `load_plugin` has run, so that a worker process can run them too."""
    return list(_plugin_files)


def has_plugins() -> bool:
    """Say whether any plugin is loaded or installed, without importing one."""
    return bool(_plugin_files or importlib.metadata.entry_points(group=ENTRY_POINT_GROUP))


def _full_name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


@cache
def _import_modules(package: str) -> None:
    for module in pkgutil.iter_modules(importlib.import_module(package).__path__, f"{package}."):
        importlib.import_module(module.name)


@cache
def _load_entry_points() -> None:
    for entry_point in importlib.metadata.entry_points(group=ENTRY_POINT_GROUP):
        try:
            entry_point.load()
        except Exception as error:
            raise PluginError(
                f"the installed plugin '{entry_point.name}' does not load ({type(error).__name__}: {error}); "
                "repair or uninstall its package"
            ) from error
