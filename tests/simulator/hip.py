"""HIP's C ABI through ctypes, as any program would use it. Nothing here knows the plugin."""

import ctypes
import os
import shutil
import tempfile
from unittest import mock

import numpy as np

from pjrt_rocm import simulator

VARIABLES = ["PJRT_ROCM_SIMULATE", "PJRT_ROCM_SANITIZE", "PJRT_ROCM_SIMULATOR_ORDER"]
VARIABLES += [f"{x}_VISIBLE_DEVICES" for x in ("ROCR", "HIP", "CUDA")]
NON_BLOCKING = 1
DEFAULT_KIND = 4


class HipError(Exception):
    """Its text is the name of the status and then the simulator's explanation."""


def word(value):
    """Every parameter that HIP takes is an integer or a pointer, and is passed in a 64-bit register."""
    if isinstance(value, np.ndarray):
        value = value.ctypes.data
    return ctypes.c_uint64(value) if isinstance(value, int) else value


class Hip:
    """A copy of the simulator with a state of its own. `hip.Free(pointer)` calls `hipFree`, and raises if it fails."""

    def __init__(self):
        with tempfile.TemporaryDirectory() as folder:
            self.library = ctypes.CDLL(shutil.copy(simulator.library_path(), folder))
        self.library.hipGetErrorName.restype = ctypes.c_char_p
        self.library.pjrt_rocm_simulator_last_message.restype = ctypes.c_char_p

    def start(self, devices, **variables):
        others = {name: value for name, value in os.environ.items() if name not in VARIABLES}
        with mock.patch.dict(os.environ, {**others, "PJRT_ROCM_SIMULATE": devices, **variables}, clear=True):
            self.Init(0)
        return self

    def __getattr__(self, name):
        function = getattr(self.library, f"hip{name}")
        return lambda *arguments: self.check(function(*map(word, arguments)))

    def check(self, status):
        if status:
            name, message = self.library.hipGetErrorName(status), self.library.pjrt_rocm_simulator_last_message()
            raise HipError(f"{name.decode()}: {message.decode()}")

    def get(self, name, *arguments, ctype=ctypes.c_uint64):
        """Calls a function whose first parameter receives its result."""
        result = ctype()
        getattr(self, name)(ctypes.byref(result), *arguments)
        return result.value

    def control(self, function, *arguments):
        """Calls a function of `pjrt_rocm.simulator` on this copy."""
        with mock.patch.object(simulator, "_library", lambda: self.library):
            return function(*arguments)

    def counters(self, index=0):
        return self.control(simulator.counters, index)

    def profile(self, index=0):
        return self.control(simulator.profile, index)

    def fail_next(self, function):
        self.control(simulator.fail_next, function)

    def properties(self, index):
        raw = np.zeros(1472, np.uint8)
        self.GetDevicePropertiesR0600(raw, index)
        return {
            "name": ctypes.string_at(raw.ctypes.data).decode(),
            "target": ctypes.string_at(raw.ctypes.data + 1160).decode(),
            "memory": int(raw[288:296].view(np.uint64)[0]),
            "wave": int(raw[308:312].view(np.int32)[0]),
            "integrated": bool(raw[396]),
        }

    def targets(self):
        return [self.properties(index)["target"] for index in range(self.get("GetDeviceCount"))]

    def stream(self):
        return self.get("StreamCreateWithFlags", NON_BLOCKING)

    def upload(self, array):
        array = np.ascontiguousarray(array)
        pointer = self.get("Malloc", array.nbytes)
        self.MemcpyHtoD(pointer, array, array.nbytes)
        return pointer

    def download(self, pointer, shape, dtype=np.int32):
        array = np.empty(shape, dtype)
        self.MemcpyDtoH(array, pointer, array.nbytes)
        return array

    def pinned(self, count, value=None):
        pointer = ctypes.cast(self.get("HostMalloc", 4 * count, 0), ctypes.POINTER(ctypes.c_int32))
        array = np.ctypeslib.as_array(pointer, (count,))
        if value is not None:
            array[:] = value
        return array

    def kernel(self, code, name):
        return self.get("ModuleGetFunction", self.get("ModuleLoadData", code), name.encode())

    def launch(self, kernel, grid, block, *arguments, lds=0, stream=0, packed=False):
        """An argument is an `int`, which is a pointer, or a NumPy value. `packed` passes them through `extra`."""
        values = [np.array(value, np.uint64 if isinstance(value, int) else None) for value in arguments]
        shape = [int(size) for sizes in (grid, block) for size in (*np.atleast_1d(sizes), 1, 1)[:3]]
        parameters, extra = np.array([value.ctypes.data for value in values], np.uint64), 0
        if packed:
            layout = np.dtype([("", value.dtype) for value in values], align=True)
            buffer, size = np.array(tuple(values), layout), np.array(layout.itemsize, np.uint64)
            parameters, extra = 0, np.array([1, buffer.ctypes.data, 2, size.ctypes.data, 3], np.uint64)
        self.ModuleLaunchKernel(kernel, *shape, lds, stream, parameters, extra)

    def run(self, code, name, grid, block, *arguments, **options):
        """Loads and runs a kernel. The arrays among its arguments are copied to the device and back."""
        module = self.get("ModuleLoadData", code)
        pointers = {id(array): self.upload(array) for array in arguments if isinstance(array, np.ndarray)}
        kernel = self.get("ModuleGetFunction", module, name.encode())
        self.launch(kernel, grid, block, *[pointers.get(id(value), value) for value in arguments], **options)
        self.DeviceSynchronize()
        for array in arguments:
            if pointer := pointers.pop(id(array), None):
                self.MemcpyDtoH(array, pointer, array.nbytes)
                self.Free(pointer)
        self.ModuleUnload(module)
