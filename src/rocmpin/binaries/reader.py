"""One shared object, read with pyelftools."""

from __future__ import annotations

import os
import re
import struct
import zlib
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path
from typing import IO, Any

from elftools.common.utils import parse_cstring_from_stream, struct_parse
from elftools.elf.constants import P_FLAGS
from elftools.elf.elffile import ELFFile
from elftools.elf.enums import ENUM_D_TAG

from rocmpin.elf import SharedObject
from rocmpin.releases import Release

ELF_MAGIC = b"\x7fELF"
_BLOCK = 4 * 1024 * 1024
_OVERLAP = 1024
_MOST_TAGS = 4096
_SYMBOL = struct.Struct("<IBBHQQ")
_TAG = struct.Struct("<qQ")
_BUNDLE_HEAD = 16 * 1024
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
            facts = _from_segments(elf, stream, name or str(path))
            return _with_sections(elf, stream, facts, symbols, gpu_code) if symbols else facts
        except Exception as error:  # pyelftools fails on a damaged file in a dozen different ways
            raise BadElf(f"{name or path} is a damaged ELF file: {error}") from None


def _from_segments(elf: Any, stream: IO[bytes], name: str) -> SharedObject:
    """What the loader itself reads. pyelftools' segment objects would parse every section header first."""
    offsets = (elf["e_phoff"] + number * elf["e_phentsize"] for number in range(elf["e_phnum"]))
    segments = [struct_parse(elf.structs.Elf_Phdr, stream, offset) for offset in offsets]
    tags: list[tuple[int, int]] = []
    for dynamic in (segment for segment in segments if segment.p_type == "PT_DYNAMIC"):
        stream.seek(dynamic.p_offset)
        table = stream.read(min(dynamic.p_filesz // _TAG.size, _MOST_TAGS) * _TAG.size)
        tags = list(takewhile(lambda tag: tag[0] != ENUM_D_TAG["DT_NULL"], _TAG.iter_unpack(table)))
    address = dict(tags).get(ENUM_D_TAG["DT_STRTAB"], -1)
    loaded = (s for s in segments if s.p_type == "PT_LOAD" and 0 <= address - s.p_vaddr < s.p_filesz)
    strings = [address - segment.p_vaddr + segment.p_offset for segment in loaded]

    def texts(kind: str) -> tuple[str, ...]:
        found = (parse_cstring_from_stream(stream, strings[0] + at) for tag, at in tags if tag == ENUM_D_TAG[kind])
        return tuple(os.fsdecode(text) for text in found if text)

    runpath, rpath = (tuple(filter(None, ":".join(texts(kind)).split(":"))) for kind in ("DT_RUNPATH", "DT_RPATH"))
    executable_stack = any(s.p_type == "PT_GNU_STACK" and s.p_flags & P_FLAGS.PF_X for s in segments)
    soname = next(iter(texts("DT_SONAME")), None)
    return SharedObject(name, soname, texts("DT_NEEDED"), runpath, rpath, executable_stack)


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
        tags = re.findall(rb"roc-(\d+\.\d+\.\d+)", next(_blocks(stream, comment), (0, b""))[1])
        facts = facts._replace(compiler_rocm=max((Release.parse(tag.decode()) for tag in tags), default=None))
    if gpu_code and (fatbin := sections.get(".hip_fatbin")) and fatbin["sh_type"] != "SHT_NOBITS":
        facts = _with_targets(facts, stream, fatbin)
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


def _blocks(stream: IO[bytes], section: Any) -> Iterator[tuple[int, bytes]]:
    """A section in pieces that overlap, so that no name is cut in two, each with its place in the file."""
    for start in range(0, section["sh_size"], _BLOCK):
        stream.seek(section["sh_offset"] + start)
        if not (block := stream.read(min(_BLOCK + _OVERLAP, section["sh_size"] - start))):
            return
        yield section["sh_offset"] + start, block


def _with_targets(facts: SharedObject, stream: IO[bytes], section: Any) -> SharedObject:
    targets, unread = set(), False
    for start, block in _blocks(stream, section):
        targets |= {found[1] for found in _TARGET.finditer(block) if found.start() < _BLOCK}
        for bundle in _COMPRESSED_BUNDLE.finditer(block):
            stream.seek(start + bundle.start() + _BUNDLE_HEADER_SIZE[bundle[1][0]])
            named = _TARGET.findall(_bundle_head(stream, zstd=bundle[2] == b"\x01"))
            targets.update(named)
            unread |= not named
    return facts._replace(gfx=tuple(sorted(target.decode() for target in targets)), gfx_unread=unread)


def _bundle_head(stream: IO[bytes], *, zstd: bool) -> bytes:
    """The start of a compressed bundle of GPU code, which is where it lists its targets."""
    import zstandard

    try:
        if zstd:
            return zstandard.ZstdDecompressor().stream_reader(stream, closefd=False).read(_BUNDLE_HEAD)
        return zlib.decompressobj().decompress(stream.read(_BUNDLE_HEAD), _BUNDLE_HEAD)
    except (zlib.error, zstandard.ZstdError):
        return b""
