"""Keeping the encoders that a test registers from the tests that follow it."""

from contextlib import contextmanager

import pytest

from lasvad.models import registry
from lasvad.models.encoders.registry import ENCODERS


@contextmanager
def temporary_encoders():
    """A program never unloads a plugin, so there is no public way to do this."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ENCODERS, "_classes", ENCODERS.classes())
        patch.setattr(registry, "_plugin_files", registry.plugin_files())
        yield
