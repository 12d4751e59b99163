"""XLA's option `xla_dump_to`. Only jaxlib can write a program as HLO, so the library leaves that to this module."""

import itertools
import logging
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

_logger = logging.getLogger("pjrt_rocm")
_numbers = itertools.count()


def write(executable: Any, option: Callable[[str], Any]) -> None:
    """Dumps an executable as its compile options ask. A dump that cannot be written is no reason to fail."""
    if not option("xla_dump_to"):
        return
    try:
        for module in executable.hlo_modules():
            if re.search(option("xla_dump_hlo_module_re"), module.name):
                _write_module(module, option("xla_dump_to"), option("xla_dump_hlo_as_proto"))
    except (OSError, re.error, jax.errors.JaxRuntimeError) as error:
        _logger.warning("xla_dump_to: %s", error)


def _write_module(module: Any, folder: str, with_proto: bool) -> None:
    if folder == "-":
        print(module.to_string())
        return
    name = re.sub(r"\W", "_", module.name[:64], flags=re.ASCII)
    stem = Path(folder, f"module_{next(_numbers):04}.{name}.after_optimizations")
    stem.parent.mkdir(parents=True, exist_ok=True)
    Path(f"{stem}.txt").write_text(module.to_string(), encoding="utf-8")
    if with_proto:
        Path(f"{stem}.hlo.pb").write_bytes(_hlo_proto(module.as_serialized_hlo_module_proto()))


def _hlo_proto(module: bytes) -> bytes:
    """XLA's tools read an `HloProto`, whose first field is the module."""
    septets = [len(module) >> shift & 0x7F for shift in range(0, len(module).bit_length(), 7)]
    return bytes([0x0A, *(septet | 0x80 for septet in septets[:-1]), septets[-1]]) + module
