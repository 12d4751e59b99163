"""What else is installed in this Python."""

import os
import sys
from importlib import metadata

_AMD_PACKAGES = [f"jax-rocm{release}-{part}" for release in (60, 7, 10) for part in ("plugin", "pjrt")]


def version(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


def other_plugins() -> list[str]:
    """Names the packages of AMD's plugins for JAX, without importing them."""
    return list(filter(version, _AMD_PACKAGES))


def package_directories() -> list[str]:
    """Lists where the `rocm-sdk` wheels may be. The library takes only paths that are valid UTF-8."""
    folders = (folder for folder in sys.path if os.path.basename(folder) in ("site-packages", "dist-packages"))
    return [folder for folder in folders if folder.isprintable()]
