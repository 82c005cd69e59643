"""Small shared objects that readelf and ldd accept, written without a compiler."""

import struct

_HEADER, _SEGMENT, _SECTION = (
    struct.Struct("<16sHHIQQQIHHHHHH"),
    struct.Struct("<IIQQQQQQ"),
    struct.Struct("<IIQQQQIIQQ"),
)


def shared_object(
    soname=None,
    needed=(),
    *,
    runpath=None,
    rpath=None,
    calls=(),
    versions=(),
    gfx=(),
    compiler=None,
    executable_stack=False,
    fatbin=b"",
):
    """`versions` are pairs of a library and a symbol version, such as ("libc.so.6", "GLIBC_2.31")."""
    strings = bytearray(b"\0")

    def string(text):
        strings.extend(text.encode() + b"\0")
        return len(strings) - len(text.encode()) - 1

    tags = [(1, string(name)) for name in needed]
    tags += [(tag, string(text)) for tag, text in ((14, soname), (15, rpath), (29, runpath)) if text]
    symbols = bytes(24) + b"".join(struct.pack("<IBBHQQ", string(name), 0x12, 0, 0, 0, 0) for name in calls)
    version_needs = b"".join(
        struct.pack("<HHIII", 1, 1, string(library), 16, 32 * (place + 1 < len(versions)))
        + struct.pack("<IHHII", 0, 0, place + 2, string(version), 0)
        for place, (library, version) in enumerate(versions)
    )
    bundle = fatbin + b"".join(b"hipv4-amdgcn-amd-amdhsa--%s\0" % target.encode() for target in gfx)
    # name, type, contents, link, info, entry size
    sections = [
        (".dynstr", 3, bytes(strings), 0, 0, 0),
        (".dynsym", 11, symbols, 1, 1, 24),
        (".hash", 5, struct.pack("<II", 1, len(calls) + 1) + bytes(4 * (len(calls) + 2)), 2, 0, 4),
        (".dynamic", 6, bytes(16 * (len(tags) + 6)), 1, 0, 16),
        *([(".gnu.version_r", 0x6FFFFFFE, version_needs, 1, len(versions), 0)] if versions else []),
        *([(".comment", 1, f"AMD clang version 17.0.0 (roc-{compiler} 1)\0".encode(), 0, 0, 0)] if compiler else []),
        *([(".hip_fatbin", 1, bundle, 0, 0, 0)] if bundle else []),
    ]
    names = b"\0" + b"".join(section[0].encode() + b"\0" for section in sections) + b".shstrtab\0"
    sections.append((".shstrtab", 3, names, 0, 0, 0))

    image, offsets = bytearray(_HEADER.size + 3 * _SEGMENT.size), []
    for section in sections:
        offsets.append(len(image))
        image += section[2] + bytes(-len(section[2]) % 8)
    tags += [(5, offsets[0]), (10, len(strings)), (6, offsets[1]), (11, 24), (4, offsets[2]), (0, 0)]
    dynamic = b"".join(struct.pack("<qQ", *tag) for tag in tags)
    image[offsets[3] : offsets[3] + len(dynamic)] = dynamic
    header = _HEADER.pack(
        b"\x7fELF\2\1\1", 3, 62, 1, 0, 64, len(image), 0, 64, 56, 3, 64, len(sections) + 1, len(sections)
    )
    header += _SEGMENT.pack(1, 6, 0, 0, 0, len(image), len(image), 4096)
    header += _SEGMENT.pack(2, 6, offsets[3], offsets[3], offsets[3], len(dynamic), len(dynamic), 8)
    header += _SEGMENT.pack(0x6474E551, 7 if executable_stack else 6, 0, 0, 0, 0, 0, 16)
    image[: len(header)] = header
    image += bytes(_SECTION.size)
    for (name, kind, data, link, info, size), offset in zip(sections, offsets, strict=True):
        image += _SECTION.pack(
            names.index(name.encode() + b"\0"), kind, 2, offset, offset, len(data), link, info, 8, size
        )
    return bytes(image)
