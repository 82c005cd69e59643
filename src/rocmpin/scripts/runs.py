"""What a script comes down to: for each way through it, the steps that build one environment."""

from __future__ import annotations

from enum import Enum, auto
from typing import NamedTuple

from rocmpin.platforms import Platform
from rocmpin.scripts.commands import PipCommand
from rocmpin.scripts.paths import Whereabouts


class Step(NamedTuple):
    """A pip command, in its circumstances."""

    command: PipCommand
    whereabouts: Whereabouts
    modules: tuple[str, ...] = ()
    guard: Platform | None = None
    """The platform that a condition or a heading above it names."""
    is_conditional: bool = False
    quotes_taken: str = ""
    """The quotes that it stands in, as after `bash -c`."""


class BlindSpot(Enum):
    """Packages may have been installed here that no step shows."""

    UNSEEN = auto()
    """By another tool, or in a way that cannot be worked out."""
    PREPARED = auto()
    """Another script ran, or an older environment was entered. It is no reason to doubt what a command spells out."""
    SKIPPED = auto()
    """Another way through the script installs something here, and a script skips what it finds already done."""


class Run(NamedTuple):
    steps: tuple[Step | BlindSpot, ...] = ()
    image: str | None = None
    modules: tuple[str, ...] = ()
    python: str | None = None
    platform: Platform | None = None
    """The one that its job or stage is named for, or `OTHER` if it took another platform's branch."""
    is_own_environment: bool = False
    """The script made it, so it has nothing of the image's or a module's."""
    tests_release: bool = False
    """It took a branch for some ROCm release, which need not be that of its image or module."""
    is_linux: bool = True

    @property
    def commands(self) -> list[Step]:
        return [step for step in self.steps if isinstance(step, Step)]
