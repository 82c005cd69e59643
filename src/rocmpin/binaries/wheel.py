"""Every shared object of a wheel, one at a time through a temporary file, so that memory stays flat."""

from __future__ import annotations

import re
import shutil
import tempfile
from pathlib import Path
from zipfile import ZipFile

from rocmpin.binaries import xla
from rocmpin.binaries.reader import ELF_MAGIC, read_shared_object
from rocmpin.elf import BadElf, SharedObject, is_library_name
from rocmpin.errors import InputError, InstallError
from rocmpin.wheels import BadWheel, CoreMetadata, is_encrypted, open_wheel, parse_metadata, read_dist_info


def read_wheel(path: Path, symbols: re.Pattern[str]) -> tuple[CoreMetadata, list[SharedObject]]:
    if not path.is_file():
        raise InputError("is not a file", str(path))
    try:
        with open_wheel(path) as archive:
            return parse_metadata(read_dist_info(archive, "METADATA")), _shared_objects(archive, symbols)
    except (BadWheel, BadElf) as error:
        raise InputError(f"is not a usable wheel: {error}", str(path)) from None
    except OSError as error:
        hint = "TMPDIR needs room for its largest library"
        raise InstallError(f"{path}: {error.strerror or error}", hint=hint) from None


def _shared_objects(archive: ZipFile, symbols: re.Pattern[str]) -> list[SharedObject]:
    """Each is unpacked first, because seeking in a compressed member means reading it again from its start."""
    objects = []
    with tempfile.TemporaryDirectory(prefix="rocmpin-") as folder:
        copy = Path(folder, "object")
        for member in archive.infolist():
            if not is_library_name(member.filename) or is_encrypted(member):
                continue
            with archive.open(member) as packed, open(copy, "wb") as unpacked:
                if packed.read(len(ELF_MAGIC)) != ELF_MAGIC:
                    continue
                unpacked.write(ELF_MAGIC)
                shutil.copyfileobj(packed, unpacked, 1024 * 1024)
            if found := read_shared_object(copy, member.filename, symbols=symbols, gpu_code=True):
                is_xla = found.filename == xla.LIBRARY
                objects.append(found._replace(accepts=xla.accepted_gpus(copy)) if is_xla else found)
    return objects
