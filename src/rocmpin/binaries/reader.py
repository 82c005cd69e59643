"""One shared object, read with pyelftools."""

from __future__ import annotations

import re
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from elftools.elf.constants import P_FLAGS
from elftools.elf.elffile import ELFFile

from rocmpin.elf import SharedObject
from rocmpin.releases import Release

ELF_MAGIC = b"\x7fELF"
_BLOCK = 4 * 1024 * 1024
_OVERLAP = 1024
_MOST_TAGS = 4096
_SYMBOL = struct.Struct("<IBBHQQ")
_STB_WEAK = 2
_TARGET = re.compile(rb"amdgcn-amd-amdhsa--(gfx\d+(?:-\d+)?-generic|gfx[0-9a-f]{3,4})")
_COMPRESSED_BUNDLE = re.compile(rb"CCOB([\x01-\x03])\x00([\x00\x01])\x00")
_BUNDLE_HEADER_SIZE = {1: 20, 2: 24, 3: 32}


class BadElf(ValueError):
    pass


def read_shared_object(
    path: Path, name: str | None = None, *, symbols: re.Pattern[str] | None = None, gpu_code: bool = False
) -> SharedObject | None:
    """None if it is no x86-64 ELF file. With `symbols`, also its imports that match and their versions."""
    with open(path, "rb") as stream:
        if stream.read(4) != ELF_MAGIC:
            return None
        try:
            elf: Any = ELFFile(stream)
            if elf["e_machine"] != "EM_X86_64" or elf.elfclass != 64:
                return None
            facts = _from_segments(elf, name or str(path))
            return _with_sections(elf, stream, facts, symbols, gpu_code) if symbols else facts
        except Exception as error:  # pyelftools fails on a damaged file in a dozen different ways
            raise BadElf(f"{name or path} is a damaged ELF file: {error}") from None


def _from_segments(elf: Any, name: str) -> SharedObject:
    """What the loader itself reads."""
    values: dict[str, list[str]] = {"needed": [], "soname": [], "runpath": [], "rpath": []}
    executable_stack = False
    for segment in elf.iter_segments():
        if segment["p_type"] == "PT_GNU_STACK":
            executable_stack = bool(segment["p_flags"] & P_FLAGS.PF_X)
        elif segment["p_type"] == "PT_DYNAMIC" and segment["p_filesz"]:
            for _, tag in zip(range(_MOST_TAGS), segment.iter_tags(), strict=False):
                key = str(tag.entry.d_tag).removeprefix("DT_").lower()
                if key in values:
                    values[key].append(getattr(tag, key))
    runpath, rpath = (
        tuple(part for text in values[key] for part in text.split(":") if part) for key in ("runpath", "rpath")
    )
    return SharedObject(
        name, next(iter(values["soname"]), None), tuple(values["needed"]), runpath, rpath, executable_stack
    )


def _with_sections(
    elf: Any, stream: IO[bytes], facts: SharedObject, symbols: re.Pattern[str], gpu_code: bool
) -> SharedObject:
    sections = {section.name: section for section in elf.iter_sections()}
    if table := sections.get(".dynsym"):
        facts = facts._replace(undefined=tuple(sorted(filter(symbols.match, _imports(stream, table)))))
    if needs := sections.get(".gnu.version_r"):
        versions: dict[str, Release] = {}
        for _, entries in needs.iter_versions():
            for entry in entries:
                if found := re.fullmatch(r"(GLIBC|GLIBCXX|hip)_(\d+\.\d+(?:\.\d+)?)", entry.name):
                    versions[found[1]] = max(Release.parse(found[2]), versions.get(found[1], Release()))
        facts = facts._replace(symbol_versions=versions)
    if comment := sections.get(".comment"):
        tags = re.findall(rb"roc-(\d+\.\d+\.\d+)", next(_blocks(stream, comment), b""))
        facts = facts._replace(compiler_rocm=max((Release.parse(tag.decode()) for tag in tags), default=None))
    if gpu_code and (fatbin := sections.get(".hip_fatbin")) and fatbin["sh_type"] != "SHT_NOBITS":
        facts = _with_targets(facts, _blocks(stream, fatbin))
    return facts


def _imports(stream: IO[bytes], table: Any) -> Iterator[str]:
    """Unpacked here: pyelftools takes seconds over the hundred thousand symbols of a library like torch's."""
    offsets = []
    stream.seek(table["sh_offset"])
    remaining = table["sh_size"] - table["sh_size"] % _SYMBOL.size
    while remaining and (block := stream.read(min(remaining, _SYMBOL.size * 65536))):
        remaining -= len(block)
        offsets += [
            name
            for name, info, _, section, _, _ in _SYMBOL.iter_unpack(block)
            if name and not section and info >> 4 != _STB_WEAK
        ]
    return map(table.stringtable.get_string, offsets)


def _blocks(stream: IO[bytes], section: Any) -> Iterator[bytes]:
    """A section in pieces that overlap, so that no name is cut in two."""
    for start in range(0, section["sh_size"], _BLOCK):
        stream.seek(section["sh_offset"] + start)
        if not (block := stream.read(min(_BLOCK + _OVERLAP, section["sh_size"] - start))):
            return
        yield block


def _with_targets(facts: SharedObject, blocks: Iterator[bytes]) -> SharedObject:
    targets, unread = set(), False
    for block in blocks:
        targets |= {found[1] for found in _TARGET.finditer(block) if found.start() < _BLOCK}
        for bundle in _COMPRESSED_BUNDLE.finditer(block):
            start = bundle.start() + _BUNDLE_HEADER_SIZE[bundle[1][0]]
            try:
                # The list of targets leads the bundle. Method 0 is zlib; the standard library has no zstd.
                targets |= set(_TARGET.findall(zlib.decompressobj().decompress(block[start : start + 65536], 65536)))
            except zlib.error:
                unread = True
    return facts._replace(gfx=tuple(sorted(target.decode() for target in targets)), gfx_unread=unread)
