"""A copy of the environment's layout, which takes the new packages while the environment is left alone."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from rocmpin.errors import InstallError
from rocmpin.host.installed import Installed, read_installed
from rocmpin.host.interpreter import Interpreter
from rocmpin.install.records import MetadataFiles, rewrite
from rocmpin.install.scheme import Scheme


class Stage:
    def __init__(self, root: Path, interpreter: Interpreter) -> None:
        self.root = root
        self.interpreter = interpreter
        self.prefix = self._staged(interpreter.prefix)
        self.scheme = Scheme.of(interpreter, root)

    def _staged(self, path: Path) -> Path:
        return self.root / path.relative_to("/")

    def make(self) -> None:
        self.prefix.mkdir(parents=True)
        if (self.interpreter.prefix / "lib64").is_symlink():  # as in the environment, so that platlib is purelib
            (self.prefix / "lib").mkdir()
            (self.prefix / "lib64").symlink_to("lib")

    def check_inside(self) -> None:
        """The folders on the way down to the staged prefix must hold nothing else."""
        folder = self.prefix
        while folder != self.root:
            if strays := [path for path in folder.parent.iterdir() if path != folder]:
                raise InstallError(f"a wheel would write outside the environment: /{strays[0].relative_to(self.root)}")
            folder = folder.parent

    def distributions(self) -> list[Installed]:
        return read_installed(map(self._staged, self.interpreter.sites))

    def record_sources(self, sources: Mapping[str, MetadataFiles]) -> None:
        for staged in self.distributions():
            if files := sources.get(staged.dist.name):
                rewrite(staged.info, files, durable=False)  # the whole stage is flushed later
