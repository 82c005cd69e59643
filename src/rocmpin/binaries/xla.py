"""XLA's own list of GPUs, read from its library.

The list is a constant array of string views. Each is a length and a pointer, which a relocation aims at a name.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

LIBRARY = "xla_rocm_plugin.so"

_NAME = re.compile(rb"(gfx[0-9a-f]{3,4})\0")
_RELOCATION = struct.Struct("<Q8xq")  # Elf64_Rela: where the pointer is, and what it points to
_VIEW_SIZE = 16
# The library has other arrays of GPUs: XLA's for single features, which lack one of these, and LLVM's of all.
_IN_EVERY_LIST = {"gfx90a", "gfx1030", "gfx1100"}
_ONLY_IN_LLVMS = "gfx902"


def accepted_gpus(library: Path) -> tuple[str, ...]:
    """Empty unless exactly one list looks like it."""
    arrays: set[tuple[str, ...]] = set()
    with open(library, "rb") as stream, suppress(ELFError, struct.error):
        arrays.update(_arrays_of_gpus(ELFFile(stream)))
    likely = [array for array in arrays if _IN_EVERY_LIST.issubset(array) and _ONLY_IN_LLVMS not in array]
    return likely[0] if len(likely) == 1 else ()


def _arrays_of_gpus(elf: Any) -> Iterator[tuple[str, ...]]:
    strings, relocations = elf.get_section_by_name(".rodata"), elf.get_section_by_name(".rela.dyn")
    if strings is None or relocations is None:
        return
    names = {strings["sh_addr"] + found.start(): found[1].decode() for found in _NAME.finditer(strings.data())}
    pointers = {place: names[aim] for place, aim in _RELOCATION.iter_unpack(relocations.data()) if aim in names}
    for place in pointers:
        if place - _VIEW_SIZE not in pointers:
            yield tuple(_array_from(place, pointers))


def _array_from(place: int, pointers: dict[int, str]) -> Iterator[str]:
    while place in pointers:
        yield pointers[place]
        place += _VIEW_SIZE
