"""The transaction of an install: stage the wheels, verify them, and swap them into the environment."""

from __future__ import annotations

import contextlib
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from rocmpin.errors import InstallError
from rocmpin.hook.system import THIS_SYSTEM
from rocmpin.host.binaries import LibraryReader
from rocmpin.host.installed import SHIPPED_BY_MISTAKE, Installed, read_installed, remove_from_easy_install_pth
from rocmpin.host.interpreter import Interpreter
from rocmpin.install.changes import Changes, unstage_intact_files
from rocmpin.install.hook import Hook
from rocmpin.install.journal import Journal, Swap, check_removable, signals_ignored
from rocmpin.install.wheel import FileClash, MetadataFiles, Scheme, WheelInstaller, space_needed, update_dist_info
from rocmpin.matrix import Matrix
from rocmpin.matrix.names import overlapping
from rocmpin.model import Finding
from rocmpin.progress import Progress
from rocmpin.rules import errors_in, finding_for
from rocmpin.store.bytecode import compile_directory
from rocmpin.store.wheels import CachingLibraryReader, Store, StoredWheel
from rocmpin.text import counted, format_size


def run_transaction(
    matrix: Matrix,
    interpreter: Interpreter,
    changes: Changes,
    wheels: Sequence[StoredWheel],
    *,
    store: Store,
    journal: Journal,
    bytecode: bool,
    sources: Mapping[str, MetadataFiles],
    verify: Callable[[Sequence[Installed], LibraryReader], list[Finding]],
    hook_for: Callable[[Sequence[Installed]], Hook],
    progress: Progress,
) -> list[Finding]:
    """Stage the new packages and the start-up hook, verify them and swap them in. Return the findings on their files.

    If the findings hold an error, or anything is raised, the environment is as it was.
    """
    # A repair gives a package that has lost its RECORD a new one.
    check_removable(interpreter, [old for old in changes.remove if old.record or old not in changes.repaired])
    check_space(interpreter.prefix, space_needed(store, wheels, bytecode=bytecode))
    with _staging(interpreter, journal) as stage:
        _announce_wheels(wheels, progress)
        installer = WheelInstaller(store, stage.scheme, python=interpreter.executable, bytecode=bytecode)
        installer.install(wheels)
        stage.record_provenance(sources)
        staged = stage.distributions()
        findings = verify(staged, CachingLibraryReader(installer.libraries))
        installer.save_manifests()
        if errors_in(findings):
            return findings
        obsolete = stage.add_hook(hook_for([*changes.keep, *staged]), bytecode=bytecode)
        swap = Swap(interpreter, changes.remove, changes.keep, unstage_intact_files(changes.repairs, staged))
        swap.remove(obsolete)
        _commit(swap, stage, journal)
    _take_off_import_path(changes.remove)
    return findings + _overlaps(matrix, installer.clashes, swap)


def renew_hook(interpreter: Interpreter, hook: Hook, journal: Journal, *, bytecode: bool) -> None:
    """Swap in the start-up hook alone, where no package changes."""
    try:
        with _staging(interpreter, journal) as stage:
            swap = Swap(interpreter, removed=(), kept=(), spared=())
            swap.remove(stage.add_hook(hook, bytecode=bytecode))
            _commit(swap, stage, journal)
    finally:
        journal.clean_up()


@contextlib.contextmanager
def _staging(interpreter: Interpreter, journal: Journal) -> Iterator[_Stage]:
    """Make a stage, and undo whatever the block has moved and not committed."""
    try:
        stage = _Stage(journal.scratch / "stage", interpreter)
        stage.make()
        yield stage
    except OSError as error:
        path = error.filename or interpreter.prefix
        raise InstallError(f"{path}: {error.strerror}", hint="nothing was changed") from None
    finally:
        with signals_ignored():
            journal.roll_back()


def _commit(swap: Swap, stage: _Stage, journal: Journal) -> None:
    moves = swap.moves(stage.prefix, journal.scratch / "backup")
    leaving = (move.source for move in moves if not move.source.is_relative_to(journal.work))
    if held := next(THIS_SYSTEM.files_in_use(leaving), None):
        hint = "nothing was changed; close the program, such as a Python, a notebook or an editor, and run this again"
        raise InstallError(f"{held} is in use by a running program, and cannot be replaced", hint=hint)
    journal.apply(moves)
    with signals_ignored():
        journal.commit()
        journal.clean_up()


def check_space(directory: Path, needed: int) -> None:
    """Raise unless the directory's disk has `needed` bytes free. The directory need not exist yet."""
    existing = next(path for path in (directory, *directory.parents) if path.exists())
    free = shutil.disk_usage(existing).free
    if needed > free:
        message = f"{directory} needs {format_size(needed)} more, and its disk has {format_size(free)} free"
        raise InstallError(message, hint="nothing was changed; the old files stay until the new ones are in place")


def _announce_wheels(wheels: Sequence[StoredWheel], progress: Progress) -> None:
    if wheels:
        amount = counted(len(wheels), "wheel")
        is_any_new = any(wheel.is_new for wheel in wheels)
        progress.say(f"Unpacking {amount}" if is_any_new else f"Taking {amount} from the cache")


def _take_off_import_path(removed: Sequence[Installed]) -> None:
    """Drop the lines that easy-install.pth has for removed eggs and `setup.py develop` installs."""
    for old in removed:
        if old.linked_from:
            remove_from_easy_install_pth(old.info.parent, old.linked_from)
            THIS_SYSTEM.flush(old.linked_from)


def _overlaps(matrix: Matrix, clashes: Sequence[FileClash], swap: Swap) -> list[Finding]:
    """Return a finding, with an example, for each package that lost a file and each pair that disagree on one."""
    examples: dict[tuple[str, ...], str] = {}
    for owner, path in swap.overwritten:
        if not owner.ships_by_mistake(str(path)):
            examples[(owner.dist.name,)] = f"a new package replaced {path} of {owner.dist}"
    for earlier, later, name in clashes:
        are_twins = earlier.version == later.version and any(overlapping(matrix, [earlier.name, later.name]))
        if are_twins or name.startswith(SHIPPED_BY_MISTAKE):
            continue
        both = f"{earlier.name} {earlier.version} and {later.name} {later.version}"
        examples[earlier.name, later.name] = f"{both} both hold {name}"
    return [finding_for(matrix, "files-overlap", message, packages=names) for names, message in examples.items()]


class _Stage:
    """A copy of the environment's layout, which takes the new packages while the environment is left alone."""

    def __init__(self, prefix: Path, interpreter: Interpreter) -> None:
        self.prefix, self.interpreter = prefix, interpreter
        self.scheme = Scheme.of(interpreter, prefix)

    def make(self) -> None:
        self.prefix.mkdir(parents=True)
        if (self.interpreter.prefix / "lib64").is_symlink():  # as in the environment, so that platlib is purelib
            (self.prefix / "lib").mkdir()
            (self.prefix / "lib64").symlink_to("lib")

    def distributions(self) -> list[Installed]:
        return read_installed(self.interpreter.staged(site, self.prefix) for site in self.interpreter.sites)

    def add_hook(self, hook: Hook, *, bytecode: bool) -> list[Path]:
        """Stage the hook unless the environment has it already, and return the paths of the one that has to go."""
        if hook.is_current:
            return []
        if hook.is_wanted:
            directory = hook.write(self.prefix)
            if bytecode:  # or in an environment that cannot be written, every start of Python would compile it
                compile_directory(self.interpreter.executable, directory)
        return hook.paths

    def record_provenance(self, sources: Mapping[str, MetadataFiles]) -> None:
        """Write into each staged .dist-info directory the files that say where its package came from."""
        for staged in self.distributions():
            if files := sources.get(staged.dist.name):
                update_dist_info(staged.info, files, durable=False)  # the whole stage is flushed later
