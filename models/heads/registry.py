"""Heads by name. Every module of this package is imported to find the built-in ones."""

from collections.abc import Callable
from typing import TypeVar

from ..registry import PluginError, Registry
from .base import Head, HeadConfig

HeadClass = TypeVar("HeadClass", bound=type[Head])

HEADS = Registry("head", Head, __name__.rpartition(".")[0])


def register_head(name: str) -> Callable[[HeadClass], HeadClass]:
    """Return a class decorator that makes a `Head` known as `name`, to `--head` and in config files."""
    register = HEADS.register(name)

    def add(cls: HeadClass) -> HeadClass:
        config = getattr(cls, "Config", HeadConfig)
        if not (isinstance(config, type) and issubclass(config, HeadConfig)):
            raise PluginError(f"the Config of the head '{name}' must be a subclass of HeadConfig")
        register(cls)
        return cls

    return add
