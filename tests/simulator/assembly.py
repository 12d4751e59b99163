"""Runs a few lines of assembly in one wave."""

import numpy as np
from simulator import clang, targets

# The code finds its operands in v10 to v17, and the address of `memory` in s[20:21]. It may use s[24:31].
SOURCE = """
    #include "ids.h"
    #define WORD(pointer, bit) (unsigned long)(unsigned)__builtin_amdgcn_readfirstlane((long)pointer >> bit) << bit
    #define UNIFORM(pointer) WORD(pointer, 0) | WORD(pointer, 32)
    kernel void probe(global void *registers, global void *memory) {
      __asm__ volatile(
        "global_load_dwordx4 v[10:13], v9, s[22:23]\\n global_load_dwordx4 v[14:17], v9, s[22:23] offset:16\\n"
        "s_waitcnt 0\\n CODE\\n s_waitcnt 0\\n"
        "global_store_dwordx4 v9, v[10:13], s[22:23]\\n global_store_dwordx4 v9, v[14:17], s[22:23] offset:16"
        : : "{s[20:21]}"(UNIFORM(memory)), "{s[22:23]}"(UNIFORM(registers)), "{v9}"(32 * LOCAL_ID(x))
        : "v17", "s31", "vcc");
    }
"""


def words(value, lanes):
    """The registers that hold an array with an element for each lane, or one Python number in every lane."""
    if not isinstance(value, np.ndarray):
        value = np.float32(value) if isinstance(value, float) else np.uint32(value & 0xFFFFFFFF)
    return np.ascontiguousarray(np.broadcast_to(value, lanes)).view(np.uint32).reshape(lanes, -1).T


def assemble(gpu, target, code, lds=0):
    """A function from the first registers to all eight, each a row with a word for each lane."""
    text = "\\n".join(line.strip() for line in code.replace(";", "\n").splitlines())
    program = clang.compile_source(SOURCE.replace("CODE", text), target, *(clang.TRUE16 if ".h" in code else ()))
    lanes = targets.wave_size(target)

    def run(*operands, memory=None):
        registers = np.zeros((lanes, 8), np.uint32)
        for index, row in enumerate(row for operand in operands for row in words(operand, lanes)):
            registers[:, index] = row
        gpu.run(program, "probe", 1, lanes, registers, 0 if memory is None else memory, lds=lds)
        return registers.T.copy()

    return run
