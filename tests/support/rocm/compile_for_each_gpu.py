"""Print the GPUs, of those that are named, for which the installed Triton compiles a kernel. It needs no GPU.

This runs in the environment that is measured, and not in the tests' own.
"""

import os
import sys

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource


@triton.jit
def add_up(numbers, total):
    tl.store(total, tl.sum(tl.load(numbers + tl.arange(0, 64)) * 2))


def compiles_for(gfx):
    """In a process of its own, since LLVM ends the process for a target that it does not know."""
    if os.fork() == 0:
        # Before 3.2 a signature went by the positions of the arguments.
        by_name = tuple(map(int, triton.__version__.split(".")[:2])) >= (3, 2)
        signature = dict.fromkeys(["numbers", "total"] if by_name else [0, 1], "*fp32")
        threads_per_wave = 64 if gfx[3] in "89" else 32
        kernel = triton.compile(ASTSource(add_up, signature), target=GPUTarget("hip", gfx, threads_per_wave))
        os._exit(0 if kernel.asm["hsaco"].startswith(b"\x7fELF") else 1)
    return os.wait()[1] == 0


print(*filter(compiles_for, sys.argv[1:]))
