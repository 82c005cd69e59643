"""Write one member of a wheel to a file, in constant memory.

zipfile lists the archive, but does not read the members: it has no way to use a faster inflater than zlib.
"""

from __future__ import annotations

import struct
import zipfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from rocmpin.host.disk import start_writeback
from rocmpin.store.contents import Member
from rocmpin.store.linker import create
from rocmpin.wheels import BadWheel, open_wheel

try:
    from isal import isal_zlib as zlib
except ImportError:  # it has no wheels for this platform
    import zlib  # type: ignore[no-redef]

LARGE = 1024 * 1024
"""A member of this size is worth a thread."""
HUGE = 64 * LARGE
"""A member of this size can decide how long an install takes."""
_BLOCK = 1024 * 1024
"""Each block costs several hand-overs of the GIL, and a larger one would not stay in the processor's cache."""
_LOCAL_HEADER = struct.Struct("<4s22xHH")
"""What stands before each member: a signature, and the lengths of the name and the extra field that follow it."""

ReadAt = Callable[[int, int], bytes]
"""Takes a size and a position in the archive, as `os.pread` does. Many threads can share one."""


def write_member(member: Member, blocks: Iterable[bytes], path: str, on_block: Callable[[bytes], None]) -> None:
    """Raises `BadWheel` unless the blocks come to the member's size and checksum."""
    crc, size = 0, 0
    with create(path, is_executable=member.is_executable) as stream:
        for block in blocks:
            on_block(block)
            crc, size = zlib.crc32(block, crc), size + len(block)
            if size > member.size:
                break
            stream.write(block)
            start_writeback(stream, written=size, last_write=len(block))
    if (crc, size) != (member.crc, member.size):
        raise BadWheel(f"its file {member.name} is damaged")


def is_plainly_packed(member: Member) -> bool:
    """As opposed to bzip2 and LZMA, which hardly any wheel uses."""
    return member.method in (zipfile.ZIP_DEFLATED, zipfile.ZIP_STORED)


def blocks_of(member: Member, read_at: ReadAt) -> Iterator[bytes]:
    """The contents of one that is plainly packed."""
    packed = _packed_blocks(member, read_at)
    return _inflated(packed) if member.method == zipfile.ZIP_DEFLATED else packed


def blocks_by_zipfile(member: Member, wheel: Path) -> Iterator[bytes]:
    try:
        with open_wheel(wheel) as archive:
            listed = next(file for file in archive.infolist() if file.header_offset == member.offset)
            with archive.open(listed) as stream:
                while block := stream.read(_BLOCK):
                    yield block
    except Exception as error:  # each method has errors of its own, and this Python may lack it
        raise BadWheel(f"its file {member.name} cannot be read: {error}") from None


def _packed_blocks(member: Member, read_at: ReadAt) -> Iterator[bytes]:
    header = read_at(_LOCAL_HEADER.size, max(member.offset, 0))
    signature, name_length, extra_length = _LOCAL_HEADER.unpack(header.ljust(_LOCAL_HEADER.size))
    if signature != b"PK\x03\x04":
        raise BadWheel(f"its file {member.name} is not where the archive says")
    position = member.offset + _LOCAL_HEADER.size + name_length + extra_length
    end = position + member.packed_size
    while position < end and (block := read_at(min(_BLOCK, end - position), position)):
        position += len(block)
        yield block


def _inflated(packed_blocks: Iterator[bytes]) -> Iterator[bytes]:
    inflater = zlib.decompressobj(-zlib.MAX_WBITS)
    try:
        for packed in packed_blocks:
            yield inflater.decompress(packed, _BLOCK)
            while inflater.unconsumed_tail and not inflater.eof:
                yield inflater.decompress(inflater.unconsumed_tail, _BLOCK)
            if inflater.eof:
                return
        yield inflater.flush()
    except zlib.error as error:  # type: ignore[misc]  # isal's stubs declare it as an instance
        raise BadWheel(f"it is not a sound zip archive: {error}") from None
