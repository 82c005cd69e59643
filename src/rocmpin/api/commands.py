"""Put a request back into words: the command in a lock's header, and those that a refusal offers."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Sequence

from rocmpin.addresses import without_secrets
from rocmpin.api.job import Job
from rocmpin.index.catalog import IndexCatalog
from rocmpin.model import Finding, Report, Requirement, join_words
from rocmpin.resolve.request import Request

_MOST_SPELLED_OUT = 12
_DECISIVE = (
    "rocminfo",
    "index_url",
    "extra_index_url",
    "find_links",
    "no_index",
    "exclude_newer",
    "pre",
    "matrix",
    "allow_sdist",
)
_INCIDENTAL = ("mirror", "offline")


def _repeated(option: str, values: Sequence[object]) -> list[str]:
    return [word for value in values for word in (option, str(value))]


def _given(job: Job, names: Sequence[str]) -> list[str]:
    words = []
    for name in names:
        option, value = f"--{name.replace('_', '-')}", getattr(job.context.given, name)
        if value:
            words += [option] if value is True else _repeated(option, [value] if isinstance(value, str) else value)
    return words


def command_for(
    job: Job, verb: str, asked: Request, request: Request, more: Sequence[str] = (), *, whole_target: bool = False
) -> str:
    """`asked` is what the user wrote, and `request` what the command is to say."""
    wanted, target = job.wanted, request.target
    words, remark = [*wanted.requirements, *_repeated("-r", wanted.files), *_repeated("--extra", wanted.extras)], ""
    if request.requirements != asked.requirements:
        changed = [need for need in request.requirements if need not in asked.requirements]
        plain = not any(
            d.index_url or d.extra_index_urls or d.find_links or d.constraints for d in job.documents(asked.target)[0]
        )
        if not wanted.files or (plain and len(request.requirements) <= _MOST_SPELLED_OUT):
            locks = [document.name for document in job.documents(asked.target)[0] if asked.locked and document.is_lock]
            words = [*map(_spelled, request.requirements), *_repeated("-r", locks)]
        else:
            remark = "  # after changing " + join_words(
                f"{need.location or 'the command line'} to {need}" for need in changed
            )
    words += _repeated("-c", wanted.constraint_files)
    words += ["--rocm", str(target.rocm)] if target.rocm else []
    words += _repeated("--gfx", target.gfx if not job.context.given.rocminfo else ())
    if whole_target or target.python != asked.target.python or job.context.given.python_version:
        words += ["--python-version", target.python_label]
    words += ["--glibc", str(target.glibc)] if target.glibc and (whole_target or job.context.given.glibc) else []
    waivers = request.waivers
    for option, names in (("--without", waivers.without), ("--allow", waivers.allow), ("--cpu", waivers.cpu)):
        words += _repeated(option, sorted(names))
    words += [*_repeated("--skip-source", sorted(request.skip_sources)), *_given(job, _DECISIVE), *more]
    return shlex.join(["rocmpin", verb, *map(without_secrets, words)]) + remark


def _spelled(need: Requirement) -> str:
    return f"{need} ; {need.marker}" if need.marker else str(need)


def refusal(
    job: Job,
    verb: str,
    catalog: IndexCatalog,
    request: Request,
    findings: Sequence[Finding],
    more: Callable[[Request], Sequence[str]],
) -> Report:
    from rocmpin.resolve.alternatives import find_alternatives

    catalog.transport.retries = min(catalog.transport.retries, 1)  # the answer is known; do not keep it waiting
    others = find_alternatives(job.matrix, catalog, request, findings, offline=catalog.transport.offline)
    commands = tuple(
        command_for(job, verb, request, other, [*_given(job, _INCIDENTAL), *more(other)]) for other in others
    )
    return Report(request.target, (), tuple(findings), _headline(job, request, findings), commands)


def _headline(job: Job, request: Request, findings: Sequence[Finding]) -> str:
    matrix, target, blamed = job.matrix, request.target, {name for finding in findings for name in finding.packages}
    families = {matrix.family(name) for name in blamed} - {None}
    needs = [
        need for need in request.requirements if need.name in blamed or matrix.family(need.name) in families
    ] or request.requirements
    names = [f"{need.name} {need.pin}" if need.pin else f"{need.name}{need.specifier}" for need in needs]
    subject = "this lock" if request.locked else join_words(names if len(names) <= 4 else [*names[:3], "others"])
    if findings[0].rule == "gave-up":
        return f"gave up on {subject}"
    if not target.rocm or not any(matrix.governs(name) for name in blamed):
        return f"{subject} cannot be installed for Python {target.python.series}"
    return f"{subject} cannot be used with {target}"
