"""The `pjrt-rocm` command. The plugin's library implements it, and this tells it about the Python around it."""

import ctypes
import json
import os
import platform
import signal
import sys

import pjrt_rocm
from pjrt_rocm import _installation


def main() -> int:
    # Python's handlers cannot run while the library has the thread.
    for number in (signal.SIGINT, signal.SIGPIPE):
        signal.signal(number, signal.SIG_DFL)
    surroundings = {
        "python": platform.python_version(),
        "jax": _installation.version("jax"),
        "jaxlib": _installation.version("jaxlib"),
        "other_plugins": _installation.other_plugins(),
        "directories": _installation.package_directories(),
        # The library takes only paths that are valid UTF-8.
        "interpreter": sys.executable if sys.executable and sys.executable.isprintable() else None,
        "module_path": [folder for folder in sys.path if folder.isprintable()],
    }
    arguments = [b"pjrt-rocm", *map(os.fsencode, sys.argv[1:])]
    entry = ctypes.CDLL(pjrt_rocm.library_path()).pjrt_rocm_main
    return int(entry(len(arguments), (ctypes.c_char_p * len(arguments))(*arguments), json.dumps(surroundings).encode()))


if __name__ == "__main__":
    sys.exit(main())
