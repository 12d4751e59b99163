"""How the users' Python functions are called from a program."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import jax
import numpy as np


def detached(function: Callable[..., Any]) -> Callable[..., Any]:
    """Moves a callback off the thread that called the program, whose mesh, trace and axis names it must not see."""
    x64 = jax.config.values["jax_enable_x64"]

    def run(outcome: Future[Any], *args: Any) -> None:
        try:
            with jax.enable_x64(x64):
                outcome.set_result(function(*args))
        except BaseException as error:
            outcome.set_exception(error)

    def call(*args: Any) -> Any:
        # An executor would refuse work once the main thread has ended, although other threads may go on.
        outcome: Future[Any] = Future()
        try:
            threading.Thread(target=run, args=(outcome, *args), name="pjrt-rocm-callback", daemon=True).start()
        except RuntimeError:
            # Python starts no threads in `atexit` handlers.
            run(outcome, *args)
        return outcome.result()

    return call


def for_each_tile(function: Callable[..., Any]) -> Callable[..., tuple[()]]:
    """Takes whole arrays, then the indices of their tiles, and calls the function with each partition's tiles."""

    def tile(array: Any, indices: np.ndarray, partition: int) -> np.ndarray:
        sizes = -(np.array(array.shape, int) // -(indices.max(axis=0) + 1))
        starts = indices[partition] * sizes
        return array[(*map(slice, starts, starts + sizes), ...)]

    def call(*args: np.ndarray) -> tuple[()]:
        pairs = list(zip(args[: len(args) // 2], args[len(args) // 2 :], strict=True))
        for partition in range(len(args[-1])):
            function(*(tile(array, indices, partition) for array, indices in pairs))
        return ()

    return call


def once(function: Callable[..., None]) -> Callable[..., None]:
    """Ignores every call but the first."""
    unused = threading.Lock()

    def call(*args: Any) -> None:
        if unused.acquire(blocking=False):
            function(*args)

    return call
