"""Custom calls through the C API alone, in each format of program."""

import ctypes

import jax
import numpy as np
import pytest
from frontend import F32, address, compile_as
from harness import assert_close, random

import pjrt_rocm

FFI_EXTENSION = 5
SETTING_TYPE = 77


class Words(ctypes.Structure):
    """Arguments whose fields all take eight bytes."""

    _fields_ = (("size", ctypes.c_size_t), ("words", ctypes.c_size_t * 6))

    def __init__(self, *words):
        super().__init__(8 + 8 * len(words), words)


def call_ffi_extension(slot, arguments):
    library = ctypes.CDLL(pjrt_rocm.library_path())
    library.GetPjrtApi.restype = ctypes.POINTER(ctypes.c_size_t)
    extension = (ctypes.c_size_t * 6).from_address(library.GetPjrtApi()[1])
    while extension[1] & 0xFFFFFFFF != FFI_EXTENSION:
        extension = (ctypes.c_size_t * 6).from_address(extension[2])
    return ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(extension[3 + slot])(ctypes.byref(arguments))


def register(name, handler, platform=b"ROCM"):
    return call_ffi_extension(2, Words(address(name), len(name), address(handler), address(platform), len(platform), 0))


@pytest.mark.parametrize("format", [b"mlir", b"hlo"])
def test_text_and_hlo_carry_attributes_layouts_and_aliases(client, plugin, handlers, format):
    assert register(b"Copy", handlers.CopyBytes) is None
    assert register(b"Copy", handlers.CopyBytes, b"CUDA") is not None

    def function(x):
        y = jax.ffi.ffi_call("Copy", x, input_layouts=[(1, 0)])(x, size=24, other=np.float32([1, 2]), text=b"\xff")
        return jax.ffi.ffi_call("InPlace", y, input_output_aliases={0: 0})(y)

    x = random((2, 3))
    lowered = jax.jit(function).lower(x)
    code = (
        lowered.as_text().encode() if format == b"mlir" else lowered.compiler_ir("hlo").as_serialized_hlo_module_proto()
    )
    with client.device(0) as device:
        (y,) = compile_as(client, plugin, format, code)(client.buffer_from_host(x, F32, x.shape, device))
    assert_close(np.frombuffer(y.to_host(), np.float32), np.float32([0, *x.T.ravel()[1:]]))


def test_a_handler_finds_the_user_data_of_its_run(client, plugin, handlers, journal):
    assert register(b"ReadSetting", handlers.ReadSetting) is None
    code = b"""func.func @main() {
      stablehlo.custom_call @ReadSetting() {api_version = 4 : i32, has_side_effect = true} : () -> ()
      return
    }"""
    executable = compile_as(client, plugin, b"mlir", code)
    created = plugin.args("PJRT_ExecuteContext_Create_Args")
    plugin.call("PJRT_ExecuteContext_Create", created)
    setting = ctypes.c_int64(42)
    assert call_ffi_extension(1, Words(0, created.context, SETTING_TYPE, ctypes.addressof(setting))) is None

    def run(context):
        options = plugin.args("PJRT_ExecuteOptions", context=context)
        fields = {"executable": executable.address, "options": ctypes.addressof(options), "num_devices": 1}
        plugin.call("PJRT_LoadedExecutable_Execute", plugin.args("PJRT_LoadedExecutable_Execute_Args", **fields))

    run(created.context)
    assert journal() == "42"
    with pytest.raises(Exception, match="no user data of type 77"):
        run(None)
    plugin.call("PJRT_ExecuteContext_Destroy", plugin.args("PJRT_ExecuteContext_Destroy_Args", context=created.context))
