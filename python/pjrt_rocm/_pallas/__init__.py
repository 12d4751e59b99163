"""Lowers `pallas_call` to a custom call, whose function is the kernel with its references made into accesses."""

from pjrt_rocm._pallas.call import CUSTOM_CALLS, lower, refuse_mesh_kernel

__all__ = ["CUSTOM_CALLS", "lower", "refuse_mesh_kernel"]
