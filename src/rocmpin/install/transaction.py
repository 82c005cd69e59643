"""From unpacked wheels to a changed environment."""

from __future__ import annotations

import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from rocmpin.errors import InstallError
from rocmpin.host.binaries import LibraryReader
from rocmpin.host.disk import flush
from rocmpin.host.installed import Installed, read_installed, take_off_path
from rocmpin.host.interpreter import Interpreter
from rocmpin.index.build.frontend import BuildEnvironment
from rocmpin.install.changes import Changes, unstage_survivors
from rocmpin.install.journal import Journal, Swap, check_removable, signals_ignored
from rocmpin.install.wheel import Clash, MetadataFiles, Scheme, WheelInstaller, rewrite, space_needed
from rocmpin.matrix import Matrix
from rocmpin.model import Finding
from rocmpin.progress import Progress
from rocmpin.rules import errors_in, finding_for
from rocmpin.store.wheels import RememberingReader, Store, StoredWheel
from rocmpin.text import counted, format_size


def check_space(directory: Path, needed: int) -> None:
    """The directory need not exist yet."""
    existing = next(path for path in (directory, *directory.parents) if path.exists())
    free = shutil.disk_usage(existing).free
    if needed > free:
        message = f"{directory} needs {format_size(needed)} more, and its disk has {format_size(free)} free"
        raise InstallError(message, hint="nothing was changed; the old files stay until the new ones are in place")


def carry_out(
    matrix: Matrix,
    interpreter: Interpreter,
    changes: Changes,
    wheels: Sequence[StoredWheel],
    editables: Sequence[Editable],
    *,
    store: Store,
    journal: Journal,
    bytecode: bool,
    sources: Callable[[], Mapping[str, MetadataFiles]],
    verify: Callable[[Sequence[Installed], LibraryReader], list[Finding]],
    progress: Progress,
) -> list[Finding]:
    """If the findings hold an error, or anything is raised, the environment is as it was."""
    # A repair gives a package that has lost its RECORD a new one.
    check_removable(interpreter, [old for old in changes.remove if old.record or old not in changes.repaired])
    check_space(interpreter.prefix, space_needed(store, wheels, bytecode=bytecode))
    try:
        stage = Stage(journal.scratch / "stage", interpreter)
        if wheels:
            amount = counted(len(wheels), "wheel")
            is_any_new = any(wheel.is_new for wheel in wheels)
            progress.say(f"Unpacking {amount}" if is_any_new else f"Taking {amount} from the cache")
        stage.make()
        placer = WheelInstaller(store, stage.scheme, python=interpreter.executable, bytecode=bytecode)
        placer.install(wheels)
        for editable in editables:
            progress.say(f"Building {editable.directory} as editable")
            editable.install_under(stage.root)
        stage.check_inside()
        stage.record_sources(sources())  # only now, as a build may write into the directory whose state is recorded
        staged = stage.distributions()
        findings = verify(staged, RememberingReader(placer.libraries))
        placer.save_manifests()
        if errors_in(findings):
            return findings
        swap = Swap(interpreter, changes.remove, changes.keep, unstage_survivors(changes.repairs, staged))
        journal.apply(swap.moves(stage.prefix, journal.scratch / "backup"))
        with signals_ignored():
            journal.commit()
            journal.clean_up()
    except OSError as error:
        path = error.filename or interpreter.prefix
        raise InstallError(f"{path}: {error.strerror}", hint="nothing was changed") from None
    finally:
        with signals_ignored():
            journal.roll_back()
    for old in changes.remove:
        if old.linked_from:
            take_off_path(old.info.parent, old.linked_from)
            flush(old.linked_from)
    return findings + _overlaps(matrix, placer.clashes, swap)


def _overlaps(matrix: Matrix, clashes: Sequence[Clash], swap: Swap) -> list[Finding]:
    """One finding for each package that lost a file, and each pair that disagree on one, with an example."""
    examples: dict[tuple[str, ...], str] = {}
    for owner, path in swap.overwritten:
        examples[(owner.dist.name,)] = f"a new package replaced {path} of {owner.dist}"
    for earlier, later, name in clashes:
        both = f"{earlier.name} {earlier.version} and {later.name} {later.version}"
        examples[earlier.name, later.name] = f"{both} both hold {name}"
    return [finding_for(matrix, "files-overlap", message, packages=names) for names, message in examples.items()]


# A copy of the environment's layout, which takes the new packages while the environment is left alone.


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
        """The directories on the way down to the staged prefix must hold nothing else."""
        directory = self.prefix
        while directory != self.root:
            if strays := [path for path in directory.parent.iterdir() if path != directory]:
                raise InstallError(f"a wheel would write outside the environment: /{strays[0].relative_to(self.root)}")
            directory = directory.parent

    def distributions(self) -> list[Installed]:
        return read_installed(map(self._staged, self.interpreter.sites))

    def record_sources(self, sources: Mapping[str, MetadataFiles]) -> None:
        for staged in self.distributions():
            if files := sources.get(staged.dist.name):
                rewrite(staged.info, files, durable=False)  # the whole stage is flushed later


# An editable directory has no wheel to keep: pip builds one and unpacks it into the stage in one go.


class Editable(NamedTuple):
    directory: Path
    environment: BuildEnvironment

    def built_by(self, pip: Sequence[str]) -> Editable:
        """It must be the pip of the very environment, whose layout and interpreter end up in the stage."""
        return self._replace(environment=self.environment._replace(pip=pip))

    def install_under(self, root: Path) -> None:
        # Without PEP 517 an older pip runs `setup.py develop`, which writes into the environment itself.
        options = ["--root", str(root), "--ignore-installed", "--no-warn-script-location", "--use-pep517"]
        self.environment.run_pip(["install", *options, "--editable", str(self.directory)], str(self.directory))
