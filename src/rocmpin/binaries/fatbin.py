"""Which GPUs a library has code for, from the offload bundles in its .hip_fatbin section."""

from __future__ import annotations

import re
import zlib
from typing import IO, Any, NamedTuple

from rocmpin.binaries.sections import BLOCK_SIZE, blocks_of

_TARGET = re.compile(rb"-amd-amdhsa-(?:unknown)?-(gfx\d+(?:-\d+)?-generic|gfx[0-9a-f]{3,4}|amdgcnspirv)")
_SPIRV = b"amdgcnspirv"
_COMPRESSED_BUNDLE = re.compile(rb"CCOB(?P<version>[\x01-\x03])\x00(?P<method>[\x00\x01])\x00")
_HEADER_SIZE_BY_VERSION = {b"\x01": 20, b"\x02": 24, b"\x03": 32}
_ZSTD = b"\x01"
_BUNDLE_HEAD = 16 * 1024


class GpuCode(NamedTuple):
    targets: tuple[str, ...]
    has_unread_bundle: bool
    has_spirv: bool


def read_gpu_code(stream: IO[bytes], section: Any) -> GpuCode:
    targets = set()
    has_unread_bundle = False
    for offset, block in blocks_of(stream, section):
        # A name that starts in the overlap may be cut short, and the next block has the whole of it.
        targets |= {found[1] for found in _TARGET.finditer(block) if found.start() < BLOCK_SIZE}
        for bundle in _COMPRESSED_BUNDLE.finditer(block):
            stream.seek(offset + bundle.start() + _HEADER_SIZE_BY_VERSION[bundle["version"]])
            named = _TARGET.findall(_bundle_head(stream, bundle["method"]))
            targets.update(named)
            if not named:
                has_unread_bundle = True
    gpus = tuple(sorted(target.decode() for target in targets - {_SPIRV}))
    return GpuCode(gpus, has_unread_bundle, has_spirv=_SPIRV in targets)


def _bundle_head(stream: IO[bytes], method: bytes) -> bytes:
    """The start of a compressed bundle, which is where it lists its targets."""
    import zstandard

    try:
        if method == _ZSTD:
            return zstandard.ZstdDecompressor().stream_reader(stream, closefd=False).read(_BUNDLE_HEAD)
        return zlib.decompressobj().decompress(stream.read(_BUNDLE_HEAD), _BUNDLE_HEAD)
    except (zlib.error, zstandard.ZstdError):
        return b""
