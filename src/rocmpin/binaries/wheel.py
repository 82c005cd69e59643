"""Every shared object of a wheel, one at a time through a temporary file, so that memory stays flat."""

from __future__ import annotations

import re
import shutil
import tempfile
from pathlib import Path

from rocmpin.binaries.reader import ELF_MAGIC, BadElf, read_shared_object
from rocmpin.elf import SharedObject, is_library_name
from rocmpin.errors import InputError, InstallError
from rocmpin.wheels import BadWheel, CoreMetadata, open_wheel, parse_metadata, read_dist_info


def read_wheel(path: Path, symbols: re.Pattern[str]) -> tuple[CoreMetadata, list[SharedObject]]:
    if not path.is_file():
        raise InputError("is not a file", str(path))
    objects = []
    try:
        with open_wheel(path) as archive, tempfile.TemporaryDirectory(prefix="rocmpin-") as folder:
            metadata = parse_metadata(read_dist_info(archive, "METADATA"))
            copy = Path(folder, "object")
            for member in archive.infolist():
                if not is_library_name(member.filename) or member.flag_bits & 1:
                    continue
                with archive.open(member) as packed, open(copy, "wb") as unpacked:
                    if packed.peek(4)[:4] == ELF_MAGIC:  # type: ignore[attr-defined]
                        shutil.copyfileobj(packed, unpacked, 1024 * 1024)
                objects.append(read_shared_object(copy, member.filename, symbols=symbols, gpu_code=True))
    except (BadWheel, BadElf) as error:
        raise InputError(f"is not a usable wheel: {error}", str(path)) from None
    except OSError as error:
        raise InstallError(
            f"{path}: {error.strerror or error}", hint="TMPDIR needs room for its largest library"
        ) from None
    return metadata, [found for found in objects if found]
