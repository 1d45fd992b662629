"""The versions of installed packages, for records and for `doctor`."""

import importlib.metadata


def installed_version(package: str) -> str | None:
    """Return a package's version, or None if it is not installed, as when lasvad runs from a bare folder."""
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None
