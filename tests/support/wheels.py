"""Wheels and sdists, made in memory."""

import base64
import gzip
import hashlib
import io
import re
import tarfile
import zipfile
from dataclasses import dataclass


@dataclass
class File:
    filename: str
    data: bytes
    metadata: bytes = b""
    requires_python: str | None = None
    yanked: bool | str = False
    uploaded: str = "2025-01-01T00:00:00Z"

    @property
    def sha256(self):
        return hashlib.sha256(self.data).hexdigest()

    @property
    def project(self):
        return re.sub(r"[-_.]+", "-", self.filename.split("-")[0]).lower()

    def save(self, directory):
        directory.mkdir(parents=True, exist_ok=True)
        (directory / self.filename).write_bytes(self.data)
        return directory / self.filename


def wheel(
    name, version, requires=(), *, tag="py3-none-any", files=None, requires_python=None, entry_points=None, **listing
):
    stem = name.replace("-", "_")
    extras = sorted({extra for text in requires for extra in re.findall(r"extra == ['\"]([\w.-]+)", text)})
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    lines += [f"Requires-Python: {requires_python}"] if requires_python else []
    lines += [*(f"Provides-Extra: {extra}" for extra in extras), *(f"Requires-Dist: {text}" for text in requires)]
    metadata, info = "\n".join([*lines, ""]).encode(), f"{stem}-{version}.dist-info"
    members = {f"{stem}/__init__.py": f"__version__ = {version!r}\n"} if files is None else dict(files)
    members[f"{info}/METADATA"] = metadata
    members[f"{info}/WHEEL"] = f"Wheel-Version: 1.0\nGenerator: tests\nRoot-Is-Purelib: true\nTag: {tag}\n"
    if entry_points:
        members[f"{info}/entry_points.txt"] = f"[console_scripts]\n{entry_points}\n"
    members = {path: data.encode() if isinstance(data, str) else data for path, data in members.items()}
    digests = {
        path: base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
        for path, data in members.items()
    }
    record = "".join(f"{path},sha256={digests[path]},{len(data)}\n" for path, data in members.items())
    members[f"{info}/RECORD"] = f"{record}{info}/RECORD,,\n".encode()
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, data in members.items():
            archive.writestr(zipfile.ZipInfo(path), data)
    return File(f"{stem}-{version}-{tag}.whl", buffer.getvalue(), metadata, requires_python, **listing)


def sdist(name, version, requires=(), *, needs_variable=None, build_requires=(), first="", members=()):
    """Its build backend is inside it, so building it needs no index. `first` is code that the build starts with."""
    built = wheel(name, version, requires)
    backend = f"""import os, shutil
{first}
def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    assert {needs_variable!r} is None or os.environ.get({needs_variable!r}), "would look for a GPU"
    shutil.copy("payload", os.path.join(wheel_directory, {built.filename!r}))
    return {built.filename!r}
"""
    settings = f'[build-system]\nrequires = {list(build_requires)}\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    members = {
        "backend.py": backend.encode(),
        "pyproject.toml": settings.encode(),
        "payload": built.data,
        "PKG-INFO": built.metadata,
        **dict(members),
    }
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for path, data in members.items():
            member = tarfile.TarInfo(f"{name}-{version}/{path}")
            member.size, member.mtime = len(data), 1_700_000_000
            archive.addfile(member, io.BytesIO(data))
    return File(f"{name}-{version}.tar.gz", gzip.compress(buffer.getvalue(), mtime=0))
