"""Finding an encoder's class by its name."""

from collections.abc import Callable
from typing import TypeVar, cast

from ..registry import Registry
from .base import Encoder

Subclass = TypeVar("Subclass", bound=type[Encoder])

UNPREFIXED = "open_clip:"
"""The family that takes every name that nobody has registered."""

ENCODERS = Registry("encoder", Encoder, __package__)


def register_encoder(name: str) -> Callable[[Subclass], Subclass]:
    """Return a class decorator that makes an `Encoder` known as `name`.

    A name that ends in a colon, such as `timm:`, is a family: the class gets every name that begins so.
    """
    return cast(Callable[[Subclass], Subclass], ENCODERS.register(name))


def registered_encoder(name: str) -> type[Encoder] | None:
    """Return the class that is registered for `name` or for its prefix, if there is one."""
    prefix, colon, _ = name.partition(":")
    return ENCODERS.find(name) or ENCODERS.find(prefix + colon)


def find_encoder(name: str) -> type[Encoder]:
    """Return the class for any name. No library is imported, so an unknown name is refused only on use."""
    found = registered_encoder(name) or ENCODERS.find(UNPREFIXED)
    assert found
    return found


def plugin_encoders() -> dict[str, type[Encoder]]:
    """Return the encoders and families that plugins have registered, by name."""
    return {
        name: cls for name, cls in ENCODERS.classes().items() if not cls.__module__.startswith(__package__)
    }
