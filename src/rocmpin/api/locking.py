"""`lock` and `download`."""

from __future__ import annotations

import json
import os
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from rocmpin.addresses import as_url, parse_filename, without_credentials, without_secrets
from rocmpin.api.commands import command_for, refusal
from rocmpin.api.job import Job, pins_in
from rocmpin.api.settings import Settings, Wanted
from rocmpin.errors import InputError, InstallError, UsageError
from rocmpin.files import TextFile, read_text, save, sha256_of
from rocmpin.index.catalog import IndexCatalog
from rocmpin.index.downloads import LocalFile
from rocmpin.index.workers import in_parallel
from rocmpin.lockfiles.header import Header
from rocmpin.lockfiles.reader import header_of
from rocmpin.lockfiles.writers import WHEELHOUSE_LOCK, WRITERS, Lock, write_wheelhouse_lock
from rocmpin.matrix import Matrix, profile_of
from rocmpin.matrix.sdk import build_variables
from rocmpin.model import MAIN_INDEX, Distribution, Report, format_size, join_words
from rocmpin.progress import Progress
from rocmpin.resolve.request import Request
from rocmpin.resolve.resolver import resolve
from rocmpin.rules import finding_for, waive

FORMATS = (*WRITERS, "json")
DOWNLOADS_AT_ONCE = 6
_USUAL_NAMES = {"requirements": "requirements.txt", "pylock": "pylock.toml", "constraints": "constraints.txt"}
_KINDS = {"constraints": "constraints", "uv": "uv settings"}


def lock_requirements(
    wanted: Wanted,
    settings: Settings | None = None,
    *,
    output: Path | None = None,
    format: str | None = None,
    emit_mirror_urls: bool = False,
    progress: Progress | None = None,
) -> Report:
    """Resolve, and give the lock as the report's `text`; with `output`, write it there too."""
    format = _format_for(output, format)
    earlier = read_text(output) if output and output.is_file() else None
    if earlier and output and not header_of(earlier):
        if output.name == "pyproject.toml":
            raise UsageError(f"{output} would be overwritten", hint="print the block without -o, and merge it in")
        if any(
            os.path.realpath(path) == os.path.realpath(output) for path in (*wanted.files, *wanted.constraint_files)
        ):
            raise UsageError(f"{output} is an input too, and would be overwritten", hint="give -o another name")
    job, request = _start(wanted, settings, progress, earlier)
    more = [*(["-o", str(output)] if output else []), *["--emit-mirror-urls"] * emit_mirror_urls]
    more += ["--format", format] if format != _format_for(output, None) else []
    with job.catalog(job.index_options(request.target)) as catalog:
        solution = resolve(job.matrix, catalog, request)
        if solution.refused:
            return refusal(job, "lock", catalog, request, solution.findings, lambda _: more)
        # A file that its index gives no hash for has to be downloaded to get one.
        artifacts = [solution.artifacts[dist.name] for dist in solution.dists]
        unhashed = [artifact for artifact in artifacts if not artifact.sha256]
        hashes = dict(
            zip((a.name for a in unhashed), in_parallel(catalog.sha256, unhashed, DOWNLOADS_AT_ONCE), strict=True)
        )
        dists = [replace(dist, sha256=dist.sha256 or hashes[dist.name]) for dist in solution.dists]
        filename = output.name if output else _USUAL_NAMES.get(format, "")
        recorded = ["-o", filename, *more[2:]] if output else more
        lock = _lock_of(job, catalog, request, dists, _KINDS.get(format, "lock"), "lock", recorded, filename)
        if emit_mirror_urls:
            lock = _through_mirrors(lock, catalog)
    for dist in (dist for dist in lock.dists if dist.url and without_secrets(dist.url) != dist.url):
        job.context.progress.warn(f"the address of {dist} has a token in its query, which the lock cannot work without")
    findings = list(solution.findings)
    if format == "constraints" and lock.left_out:
        message = f"a later install can bring back {join_words(lock.left_out)}, which this plan does without"
        findings += waive(
            [finding_for(job.matrix, "constraints-cannot-exclude", message, packages=lock.left_out)],
            request.waivers.allow,
        )
    sources = {name: origin.label for name, origin in lock.origins.items()}
    report = Report(
        request.target, tuple(lock.dists), tuple(findings), details={"lock": lock.header.table() | {"sources": sources}}
    )
    text = json.dumps(report.to_json(), indent=2) + "\n" if format == "json" else WRITERS[format](lock)
    if output:
        save(output, text.encode())
    return replace(report, text=text)


def _format_for(output: Path | None, format: str | None) -> str:
    name = output.name if output else ""
    if format is None:
        by_name = (
            ("pyproject.toml", "uv"),
            (r".*\.toml", "pylock"),
            (r".*\.json", "json"),
            (".*constraint.*", "constraints"),
        )
        format = next((kind for pattern, kind in by_name if re.fullmatch(pattern, name)), "requirements")
    if format not in FORMATS:
        raise UsageError(f"{format!r} is not a format", hint=f"choose {join_words(FORMATS, 'or')}")
    if format == "pylock" and output and not re.fullmatch(r"pylock\.([^.]+\.)?toml", name):
        raise UsageError(f"installers will not take {name} for a lock", hint="call it pylock.toml or pylock.NAME.toml")
    return format


def _start(
    wanted: Wanted, settings: Settings | None, progress: Progress | None, earlier: TextFile | None
) -> tuple[Job, Request]:
    """An earlier lock lends its pins and its target. Its waivers were for one ROCm, so naming one drops them."""
    recorded = header_of(earlier) if earlier else None
    if recorded and settings and settings.rocm:
        kept = {key: value for key, value in recorded.values.items() if key in ("gfx", "python", "glibc")}
        recorded = replace(recorded, values=kept)
    job = Job(wanted, settings, progress, header=recorded)
    if not (wanted.requirements or wanted.files):
        raise UsageError("nothing was asked for", hint="name requirements, or a file of them with -r")
    job.use_pip_settings()
    target = job.context.target
    try:
        pins = pins_in(earlier, target) if earlier and not wanted.upgrade else {}
    except InputError as error:
        error.hint = "its pins would be lost; pass --upgrade to write over it"
        raise
    return job, job.request(target, pins)


def _lock_of(
    job: Job,
    catalog: IndexCatalog,
    request: Request,
    dists: Sequence[Distribution],
    kind: str,
    verb: str,
    more: Sequence[str],
    filename: str,
) -> Lock:
    matrix, target, sources = job.matrix, request.target, catalog.sources
    command = command_for(job, verb, request, request, more, whole_target=True)
    origins = {d.name: origin for d in dists if matrix.governs(d.name) and (origin := profile_of(matrix, d).origin)}
    main = without_credentials(as_url(sources.chosen_index)) if sources.chosen_index and not sources.no_index else None
    return Lock(
        Header.of(kind, command, matrix.date, target, request.waivers),
        target,
        dists,
        filename,
        origins,
        index_url=main if sources.options.index_url else None,
        configured_index=None if sources.options.index_url else main,
        variables={
            k: v
            for d in dists
            if not (d.url or "").endswith(".whl")
            for k, v in build_variables(matrix, d, target).items()
        },
        left_out=_left_out(matrix, request, dists),
    )


def _left_out(matrix: Matrix, request: Request, dists: Sequence[Distribution]) -> list[str]:
    names = {dist.name for dist in dists}
    absent = {*map(matrix.slot, request.waivers.without), "triton"}
    return sorted(
        {
            n.name
            for dist in dists
            for n in dist.needs(request.target)
            if n.name not in names and matrix.slot(n.name) in absent
        }
    )


def _through_mirrors(lock: Lock, catalog: IndexCatalog) -> Lock:
    actual = catalog.transport.mirrors.actual
    dists = [replace(dist, url=actual(dist.url or ""), index=dist.index and actual(dist.index)) for dist in lock.dists]
    if any(dist.index == MAIN_INDEX for dist in dists) and catalog.transport.mirrors.pairs:
        main = without_credentials(catalog.sources.main)
        lock = replace(lock, index_url=actual(main), configured_index=None) if actual(main) != main else lock
    return replace(lock, dists=dists)


def download_wheelhouse(
    wanted: Wanted, folder: Path, settings: Settings | None = None, *, progress: Progress | None = None
) -> Report:
    """Fill a folder with the plan's wheels and its lock, for a machine with no network."""
    from rocmpin.api.locked import artifacts_for, with_locks
    from rocmpin.install.pips import older_pip
    from rocmpin.install.transaction import check_space

    lock_path = folder / WHEELHOUSE_LOCK
    earlier = read_text(lock_path) if lock_path.is_file() else None
    header = header_of(earlier) if earlier else None
    if earlier and not (header and header.kind == "wheelhouse"):
        raise UsageError(f"{lock_path} would be overwritten", hint="name another folder with -d")
    job, request = _start(wanted, settings, progress, earlier)
    target = request.target
    with job.catalog(job.index_options(target)) as catalog:
        request = with_locks(job, request, catalog)
        solution = resolve(job.matrix, catalog, request)
        if solution.refused:
            return refusal(job, "download", catalog, request, solution.findings, lambda _: ["-d", str(folder)])
        artifacts = artifacts_for(job, catalog, request, solution, solution.dists)
        pip = older_pip(catalog, target)
        size = sum(artifact.size or 0 for artifact in artifacts if not (folder / artifact.filename).exists())
        check_space(folder.absolute(), size)
        job.context.progress.say(
            f"Downloading {len(artifacts)} wheels" + (f", {format_size(size)} or more" if size else "")
        )
        files = in_parallel(
            lambda artifact: catalog.verified_wheel(artifact, target),
            [*artifacts, *filter(None, [pip])],
            DOWNLOADS_AT_ONCE,
        )
        dists = [replace(dist, sha256=file.sha256) for dist, file in zip(solution.dists, files, strict=False)]
        lock = _lock_of(job, catalog, request, dists, "wheelhouse", "download", ["-d", "."], WHEELHOUSE_LOCK)
        _copy_in(folder, files)
    save(lock_path, write_wheelhouse_lock(replace(lock, variables={}, configured_index=None)).encode())
    _remove_superseded(folder, pins_in(earlier, target) if earlier else {}, files)
    return Report(target, tuple(dists), solution.findings, details={"wheelhouse": str(folder)})


def _copy_in(folder: Path, files: Sequence[LocalFile]) -> None:
    """The lock is written last, so a wheelhouse that was cut short is still the old one."""
    draft = folder / f".rocmpin-{os.getpid()}.tmp"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for file in files:
            home = folder / file.path.name
            if not (home.is_file() and sha256_of(home) == file.sha256):
                shutil.copyfile(file.path, draft)
                os.replace(draft, home)
    except OSError as error:
        raise InstallError(f"{folder}: cannot be written: {error.strerror}") from None
    finally:
        if draft.exists():
            draft.unlink()


def _remove_superseded(folder: Path, earlier: Mapping[str, Distribution], files: Sequence[LocalFile]) -> None:
    """Only wheels that the last lock listed: `pip install --find-links` could pick one of them over the new ones."""
    current = {file.path.name for file in files}
    for path in folder.glob("*.whl"):
        parsed = parse_filename(path.name)
        if parsed and path.name not in current and parsed[0] in earlier and earlier[parsed[0]].version == parsed[1]:
            path.unlink(missing_ok=True)
