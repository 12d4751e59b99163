"""Runs a function in several processes that `jax.distributed` has joined, over loopback alone."""

import contextlib
import functools
import inspect
import json
import os
import pickle
import select
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import ROOT

import pjrt_rocm

LOOPBACK = {"UCX_TLS": "tcp", "UCX_NET_DEVICES": "lo"}

_WORKER = """
import os, pickle, runpy, sys
sys.path, path, name, joining, arguments = pickle.loads(bytes.fromhex(sys.argv[1]))
import jax
# Gloo would listen on the host's own address.
jax.config.update("jax_cpu_collectives_implementation", None)
jax.distributed.initialize(**joining)
runpy.run_path(path)[name](joining["process_id"], **arguments)
"""


def free_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


def run_commands(commands, machines, variables, each=None, statuses=None):
    """Runs a command on each simulated machine, checks how they end, and returns what each has printed.

    `each` and `statuses` give some processes, by number, further variables and another exit status than 0.
    """
    users = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
    users |= LOOPBACK | {"JAX_PLATFORMS": "rocm", "JAX_NUM_CPU_DEVICES": "1", "PJRT_ROCM_COLLECTIVE_TIMEOUT": "120"}
    processes = []
    with tempfile.TemporaryDirectory() as folder:
        logs = [Path(folder, str(number)) for number in range(len(machines))]
        try:
            for number, (command, machine) in enumerate(zip(commands, machines, strict=True)):
                own = users | {"PJRT_ROCM_SIMULATE": machine} | variables | (each or {}).get(number, {})
                environment = {name: str(value) for name, value in own.items()}
                with logs[number].open("w") as log:
                    processes.append(subprocess.Popen(command, env=environment, stdout=log, stderr=log))
            ended = [process.wait(timeout=400) for process in processes]
        except subprocess.TimeoutExpired:
            ended = [process.poll() for process in processes]
        finally:
            for process in processes:
                process.kill()
                process.wait()
        outputs = [log.read_text() for log in logs]
    report = "".join(f"\n--- process {number}\n{output[-4000:]}" for number, output in enumerate(outputs))
    assert ended == [(statuses or {}).get(number, 0) for number in range(len(machines))], f"{ended}{report}"
    return outputs


def launch(function, machines, *, arguments=None, each=None, statuses=None, heartbeat=100, slices=None, **variables):
    """Calls a module's function in each process, with its number and `arguments`. See `run_commands`."""
    address = free_address()
    commands = []
    for number, machine in enumerate(machines):
        joining = {
            "coordinator_address": address,
            "coordinator_bind_address": address,
            "num_processes": len(machines),
            "process_id": number,
            "local_device_ids": list(range(len(machine.split(",")))),
            "cluster_detection_method": "deactivate",
            "initialization_timeout": 120,
            "heartbeat_timeout_seconds": heartbeat,
            "shutdown_timeout_seconds": 120,
            "partition_index": slices and slices[number],
        }
        call = pickle.dumps((sys.path, inspect.getfile(function), function.__name__, joining, arguments or {}))
        commands.append([sys.executable, "-c", _WORKER, call.hex()])
    return run_commands(commands, machines, variables, each, statuses)


@functools.cache
def _stand_in():
    command = ["cargo", "build", "--locked", "--package=pjrt-rocm-rccl-stand-in", "--message-format=json"]
    messages = subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout.splitlines()
    return next(name for line in map(json.loads, messages) for name in line.get("filenames", []) if "stand_in" in name)


def transport(name, folder):
    """The variables under which processes use real UCX, or the stand-in for RCCL with its messages in `folder`."""
    if name == "ucx":
        return {}
    hip = pjrt_rocm.simulator.library_path()
    return {"PJRT_ROCM_RCCL_LIBRARY": _stand_in(), "STAND_IN_HIP": hip, "STAND_IN_FOLDER": folder}


def rccl_calls(folder):
    return set((folder / "calls").read_text().split())


def meet(name):
    """Waits until all processes are here, without the plugin."""
    from jax._src.distributed import global_state

    global_state.client.wait_at_barrier(name, 120_000)


def leave(number, others):
    """Ends this process without JAX's shutdown, which waits for all. Process 0 serves the store, so it goes last."""
    from jax._src.distributed import global_state

    sys.stdout.flush()
    if number == 0:
        for other in others:
            with contextlib.suppress(ProcessLookupError):
                pid = int(global_state.client.blocking_key_value_get(f"leaving {other}", 120_000))
                select.select([os.pidfd_open(pid)], [], [], 120)
    else:
        global_state.client.key_value_set(f"leaving {number}", str(os.getpid()))
    os._exit(0)
