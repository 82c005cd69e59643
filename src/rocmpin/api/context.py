"""Settings turned into the matrix, the target and the host's facts, each only when it is needed."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from rocmpin.api.settings import Settings
from rocmpin.errors import UsageError
from rocmpin.files import read_text
from rocmpin.host.machine import Machine
from rocmpin.lockfiles.header import Header
from rocmpin.matrix import load_matrix
from rocmpin.matrix.values import parse_gfx, parse_glibc, parse_python, parse_rocm
from rocmpin.model import Waivers, join_words, normalize
from rocmpin.progress import Progress
from rocmpin.releases import Release
from rocmpin.target import Target

if TYPE_CHECKING:
    from rocmpin.host.gpus import GpuNode
    from rocmpin.host.installed import Installed
    from rocmpin.host.interpreter import Interpreter
    from rocmpin.host.rocm import RocmInstall


class Context:
    def __init__(
        self,
        settings: Settings | None,
        progress: Progress | None = None,
        *,
        header: Header | None = None,
        near: Path | None = None,
    ) -> None:
        self.given = settings or Settings()
        self.settings = self.given.completed(header, near)
        self.progress = progress or Progress()
        self.matrix = load_matrix(self.settings.matrix or ())
        self.machine = Machine()
        # A lock may name a rule of the overlay that it was made with, which need not be here.
        recorded = header.values.get("allow", ()) if header else ()
        self.waivers = Waivers(
            self.names_among(self.settings.allow, [*self.matrix.rules, *recorded], "rule"),
            frozenset(map(normalize, _words(self.settings.without))),
            self.names_among(self.settings.cpu, ["jax"], "choice for --cpu"),
        )

    @staticmethod
    def names_among(values: Sequence[str] | None, known: Iterable[str], kind: str) -> frozenset[str]:
        names, known = frozenset(_words(values)), list(known)
        for name in sorted(names.difference(known)):
            import difflib

            close = difflib.get_close_matches(name, known, 3) or (known if len(known) < 20 else [])
            raise UsageError(
                f"{name!r} is not a {kind}", hint=f"did you mean {join_words(close, 'or')}?" if close else ""
            )
        return names

    @cached_property
    def stated_python(self) -> tuple[Release, bool] | None:
        return parse_python(self.settings.python_version) if self.settings.python_version else None

    @cached_property
    def stated_rocm(self) -> Release | None:
        return parse_rocm(self.matrix, self.settings.rocm) if self.settings.rocm else None

    @cached_property
    def stated_glibc(self) -> Release | None:
        return parse_glibc(self.settings.glibc) if self.settings.glibc else None

    @cached_property
    def gpus(self) -> list[GpuNode]:
        from rocmpin.host.gpus import find_gpus

        return find_gpus(self.machine)

    def gfx(self, *, detect: bool) -> tuple[str, ...]:
        if self.settings.gfx is not None:
            return parse_gfx(self.matrix, self.settings.gfx)
        if not (detect or self.settings.rocminfo):
            return ()
        from rocmpin.host.gpus import gpus_in_rocminfo, working_targets

        saved = self.settings.rocminfo
        return working_targets(self.matrix, gpus_in_rocminfo(read_text(saved)) if saved else self.gpus)

    def rocm_installs(self, installed: Sequence[Installed] = ()) -> list[RocmInstall]:
        from rocmpin.host.rocm import find_rocm

        cores = (one for one in installed if one.dist.name == "rocm-sdk-core")
        sdk = next(
            ((one.dist.version, one.info.parent) for one in cores if one.dist.version and one.dist.version.major), None
        )
        return find_rocm(self.matrix, self.machine, sdk)

    def detected_rocm(self, installs: Sequence[RocmInstall]) -> Release | None:
        """None also where several stand side by side and nothing says which is meant."""
        if not installs:
            return None
        if not installs[0].is_default and len({i.release.series for i in installs if not i.is_default}) > 1:
            self.progress.warn(f"this host has {join_words(installs)}; choose one with --rocm or ROCM_PATH")
            return None
        self.progress.say(f"Found {installs[0]}")
        return installs[0].release

    @cached_property
    def target(self) -> Target:
        """For `lock` and `audit`, which with --rocm read nothing of the host but this Python's version."""
        python, free_threaded = self.stated_python or (
            Release(sys.version_info[:3]),
            "t" in getattr(sys, "abiflags", ""),
        )
        rocm = self.stated_rocm or self.detected_rocm(self.rocm_installs())
        return Target(python, rocm, self.gfx(detect=not self.stated_rocm), self.stated_glibc, free_threaded)

    def target_on(self, interpreter: Interpreter, rocm: Release | None) -> Target:
        """For a real environment on this host."""
        glibc = self.stated_glibc or self.machine.glibc(interpreter.glibc)
        return Target(interpreter.version, rocm, self.gfx(detect=True), glibc, interpreter.free_threaded)


def _words(values: Sequence[str] | None) -> list[str]:
    return [word for value in values or () for word in value.replace(",", " ").split()]
