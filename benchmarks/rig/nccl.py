"""Runs each kind of exchange between two processes through the RCCL transport, then lets one die in a step.

`nccl.sh` starts this with the rig and NCCL in place of HIP and RCCL. All traffic stays on loopback.
"""

import os
import signal
import socket
import subprocess
import sys
from typing import Any

SETTINGS = {
    "JAX_PLATFORMS": "rocm",
    "JAX_ENABLE_RECOVERABILITY": "1",
    "PJRT_ROCM_TRANSPORT": "rccl",
    "PJRT_ROCM_COLLECTIVE_TIMEOUT": "60",
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_IB_DISABLE": "1",
    "NCCL_RAS_ENABLE": "0",
}


def check(address: str, rank: int) -> None:
    import jax
    import jax.numpy as jnp
    import numpy as np
    from jax import P, lax
    from jax.sharding import Mesh, NamedSharding

    jax.config.update("jax_cpu_collectives_implementation", None)
    jax.distributed.initialize(
        coordinator_address=address,
        coordinator_bind_address=address,
        num_processes=2,
        process_id=rank,
        local_device_ids=[0],
        cluster_detection_method="deactivate",
        heartbeat_timeout_seconds=10,
    )
    # The ranks of a group are not those of the link, so the group has a communicator of its own.
    mesh = Mesh(jax.devices()[::-1], "x")
    x = np.random.default_rng(0).integers(-9, 10, (2, 1 << 16)).astype(np.float32)
    shares = jax.device_put(x, NamedSharding(mesh, P("x")))

    def run(body: Any) -> Any:
        return jax.jit(jax.shard_map(body, mesh=mesh, in_specs=P("x"), out_specs=P("x"), check_vma=False))(shares)

    def expect(name: str, array: Any, expected: np.ndarray) -> None:
        for shard in array.addressable_shards:
            np.testing.assert_array_equal(np.asarray(shard.data, np.float32), expected[shard.index], name)
            print(f"rank {rank}: {name} is right", flush=True)

    total = np.tile(x.sum(0), (2, 1))
    for dtype in (jnp.float32, jnp.bfloat16, jnp.float16, jnp.int32):
        expect(f"psum of {dtype.dtype}", run(lambda x, dtype=dtype: lax.psum(x.astype(dtype), "x")), total)
    scattered = run(lambda x: lax.psum_scatter(x, "x", scatter_dimension=1, tiled=True))
    expect("psum_scatter", scattered, x.sum(0).reshape(2, -1))
    expect("all_gather", run(lambda x: lax.all_gather(x, "x", axis=1, tiled=True)), np.tile(x.ravel(), (2, 1)))
    swapped = x.reshape(2, 2, -1).swapaxes(0, 1).reshape(2, -1)
    expect("all_to_all", run(lambda x: lax.all_to_all(x, "x", 1, 1, tiled=True)), swapped)
    expect("ppermute", run(lambda x: lax.ppermute(x, "x", [(0, 1), (1, 0)])), x[::-1])
    source, destination = (NamedSharding(Mesh([device], "x"), P()) for device in jax.devices())
    expect("device_put", jax.device_put(jax.device_put(x, source), destination), x)

    def die(x: np.ndarray) -> np.ndarray:
        if rank == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        return x

    try:
        run(lambda x: lax.psum(jax.pure_callback(die, jax.typeof(x), lax.psum(x, "x")), "x")).block_until_ready()
    except jax.errors.JaxRuntimeError as error:
        print(f"rank {rank}: after the kill, {error}", flush=True)
        os._exit(0 if "process 1" in str(error) else 1)
    os._exit(1)


def main() -> None:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    environment = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()} | SETTINGS
    # NCCL refuses two ranks on one GPU unless it takes them for two hosts.
    ranks = [
        subprocess.Popen([sys.executable, __file__, address, str(rank)], env=environment | {"NCCL_HOSTID": f"h{rank}"})
        for rank in range(2)
    ]
    try:
        statuses = [rank.wait(timeout=300) for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    sys.exit(None if statuses == [0, -signal.SIGKILL] else f"FAILED: the ranks ended with {statuses}")


if __name__ == "__main__":
    if len(sys.argv) == 3:
        check(sys.argv[1], int(sys.argv[2]))
    else:
        main()
