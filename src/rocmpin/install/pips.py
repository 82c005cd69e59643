"""Which pip does the unpacking. It runs under the target's Python, and current pip refuses the oldest ones."""

from __future__ import annotations

from importlib.machinery import PathFinder
from pathlib import Path

from rocmpin.errors import InstallError
from rocmpin.index.catalog import IndexCatalog
from rocmpin.resolve.catalog import Artifact
from rocmpin.target import Target
from rocmpin.wheels import parse_metadata

# The first Python that every pip which rocmpin can be installed with runs on.
_ALWAYS_SUPPORTED = (3, 10)


def own_pip() -> Path:
    spec = PathFinder.find_spec("pip")
    if spec is None or spec.origin is None:
        raise InstallError("pip is missing from rocmpin's own environment", hint="install rocmpin again")
    return Path(spec.origin).parent


def older_pip(catalog: IndexCatalog, target: Target) -> Artifact | None:
    """The newest pip wheel that runs on the target, if rocmpin's own pip might not."""
    stated = [
        parse_metadata(path.read_bytes()).requires_python for path in own_pip().parent.glob("pip-*.dist-info/METADATA")
    ]
    if target.python >= _ALWAYS_SUPPORTED and all(map(target.accepts, stated)):
        return None
    for file in catalog.listing("pip", target, None).files:
        usable = file.is_wheel and file.yanked is None and not file.version.is_prerelease
        if usable and target.accepts(catalog.metadata(file, target).requires_python):
            return file
    if stated and all(map(target.accepts, stated)):
        return None
    raise InstallError(f"no pip that runs on Python {target.python.series} was found on the index")


def pip_command(python: Path, wheel: Path | None) -> list[str]:
    """One process, unlike `pip --python`, so that stopping it leaves nothing running."""
    return [str(python), "-I", str(wheel / "pip" if wheel else own_pip())]
