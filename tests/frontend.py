"""What the tests share that drive the C API through pypjrt."""

import ctypes

import pypjrt

F32 = 11


def address(thing):
    return ctypes.cast(thing, ctypes.c_void_p).value


def compile_as(client, plugin, format, code):
    program = plugin.args("PJRT_Program", code=address(code), code_size=len(code))
    program.format, program.format_size = address(format), len(format)
    arguments = plugin.args("PJRT_Client_Compile_Args", client=client.address, program=ctypes.addressof(program))
    plugin.call("PJRT_Client_Compile", arguments)
    return pypjrt.Executable(plugin, arguments.executable, client)
