"""An editable folder has no wheel to keep: pip builds one and unpacks it into the stage in one go."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from rocmpin.index.builds import BuildEnvironment


class Editable(NamedTuple):
    folder: Path
    environment: BuildEnvironment

    def built_by(self, pip: Sequence[str]) -> Editable:
        """It must be the pip of the very environment, whose layout and interpreter end up in the stage."""
        return self._replace(environment=self.environment._replace(pip=pip))

    def install_under(self, root: Path) -> None:
        # Without PEP 517 an older pip runs `setup.py develop`, which writes into the environment itself.
        options = ["--root", str(root), "--ignore-installed", "--no-warn-script-location", "--use-pep517"]
        self.environment.run_pip(["install", *options, "--editable", str(self.folder)], str(self.folder))
