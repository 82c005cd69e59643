"""Each command: one call to the API, then its rendering. Each imports only what it uses."""

from __future__ import annotations

import json
import os
import signal
from argparse import Namespace
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path

from rocmpin.addresses import without_secrets
from rocmpin.cli import text
from rocmpin.cli.console import Console
from rocmpin.errors import UsageError
from rocmpin.model import Report, Severity
from rocmpin.plan.settings import Settings, Wanted
from rocmpin.wording import format_size


def _settings(options: Namespace) -> Settings:
    return Settings(**{field.name: getattr(options, field.name, None) for field in fields(Settings)})


def _wanted(options: Namespace) -> Wanted:
    return Wanted(
        options.requirements,
        options.requirement or (),
        options.constraint or (),
        options.extra or (),
        bool(options.upgrade),
        options.upgrade_package or (),
    )


def _print_json(console: Console, value: object) -> None:
    console.document(without_secrets(json.dumps(value, indent=2)) + "\n")


def _finish(options: Namespace, console: Console, report: Report, render: Callable[[], object]) -> int:
    if options.format == "json":
        _print_json(console, report.to_json())
    elif report.refusal:
        console.tell(text.refusal_text(report))
    else:
        render()
    return int(report.severity >= (Severity.UNKNOWN if options.strict else Severity.ERROR))


def _tell_findings(console: Console, report: Report, *, notes: bool) -> None:
    shown = [finding for finding in report.findings if notes or finding.severity > Severity.NOTE]
    console.tell(text.findings_text(shown, verbose=console.verbose))


def lock(options: Namespace, console: Console) -> int:
    from rocmpin.api.locking import lock_requirements

    output = Path(options.output) if options.output not in (None, "-") else None
    report = lock_requirements(
        _wanted(options),
        _settings(options),
        output=output,
        format=options.format,
        emit_mirror_urls=bool(options.emit_mirror_urls),
        progress=console,
    )

    def render() -> None:
        if output:
            console.say(f"Locked {text.count(len(report.packages), 'package')} for {report.target} in {output}")
        else:
            console.document(report.text)
        _tell_findings(console, report, notes=console.verbose)

    return _finish(options, console, report, render)


def install(options: Namespace, console: Console) -> int:
    from rocmpin.api.installing import install_requirements

    report = install_requirements(
        _wanted(options),
        _settings(options),
        wheelhouse=Path(options.wheelhouse) if options.wheelhouse else None,
        dry_run=bool(options.dry_run),
        bytecode=not options.no_compile,
        progress=console,
    )

    def render() -> None:
        details = report.details
        if details["outcome"] == "dry-run":
            console.show(text.plan_text(report))
        elif details["outcome"] == "installed":
            console.show(f"Installed {text.count(len(details['add']), 'package')} in {details['environment']}")
        else:
            console.show(f"Nothing to do: {details['environment']} already has all of it")
        _tell_findings(
            console, report, notes=console.verbose or (details["outcome"] != "unchanged" and not console.quiet)
        )

    return _finish(options, console, report, render)


def download(options: Namespace, console: Console) -> int:
    from rocmpin.api.locking import download_wheelhouse

    report = download_wheelhouse(_wanted(options), Path(options.dest), _settings(options), progress=console)

    def render() -> None:
        console.show(f"Saved {text.count(len(report.packages), 'wheel')} for {report.target} in {options.dest}")
        console.say("Copy the folder anywhere, and there run: rocmpin install --wheelhouse DIR")
        _tell_findings(console, report, notes=console.verbose)

    return _finish(options, console, report, render)


def audit(options: Namespace, console: Console) -> int:
    from rocmpin.api.auditing import audit_files

    fix, diff = bool(options.fix), bool(options.diff)
    report = audit_files(
        options.files, _settings(options), extras=options.extra or (), fix=fix, diff=diff, progress=console
    )

    def render() -> None:
        if options.format in ("sarif", "github"):
            from rocmpin.cli import ci

            if options.format == "sarif":
                _print_json(console, ci.sarif(report))
            else:
                console.show(ci.github(report))
        else:
            console.show(report.text.removesuffix("\n"))
            (console.tell if diff else console.show)(text.audit_text(report, verbose=console.verbose))

    return _finish(options, console, report, render)


def explain(options: Namespace, console: Console) -> int:
    from rocmpin.api import auditing

    report = auditing.explain(options.subject, _settings(options))

    def render() -> None:
        if usual := report.details.get("severity"):
            finding = report.findings[0]
            console.show(
                "\n  ".join([f"{finding.rule} ({usual}): {finding.message}", *finding.evidence, f"fix: {finding.fix}"])
            )
        else:
            console.show(
                text.findings_text(report.findings, verbose=True)
                or "Nothing in this log is a ROCm fault that rocmpin knows."
            )

    return _finish(options, console, report, render)


def doctor(options: Namespace, console: Console) -> int:
    from rocmpin.api.diagnosing import diagnose

    report = diagnose(_settings(options), probe_seconds=options.probe)
    home = os.path.expanduser("~").rstrip("/")

    def render() -> None:
        page = text.doctor_text(report, verbose=console.verbose)
        console.show(page.replace(f"{home}/", "~/") if home else page)  # a bug report need not name the account

    return _finish(options, console, report, render)


def env(options: Namespace, console: Console) -> int:
    from rocmpin.api.diagnosing import environment_variables

    report = environment_variables(_settings(options), progress=console if console.verbose else None)

    def render() -> None:
        console.document(report.text)
        _tell_findings(console, report, notes=True)

    return _finish(options, console, report, render)


def run(options: Namespace, console: Console) -> int:
    """Becomes the command, so its signals and exit status are its own."""
    from rocmpin.api.diagnosing import environment_variables

    program = options.program[1:] if options.program[:1] == ["--"] else options.program
    if not program or not program[0]:
        raise UsageError("there is no command to run", hint="rocmpin run -- python train.py")
    report = environment_variables(_settings(options), progress=console if console.verbose else None)
    _tell_findings(console, report, notes=True)
    if report.severity is Severity.ERROR:
        return 1
    details = report.details
    variables = os.environ | {variable["name"]: variable["value"] for variable in details["variables"]}
    for variable in details["variables"]:
        console.say(f"rocmpin: setting {variable['name']}: {variable['why']}")
    path = variables.get("PATH", os.defpath)
    variables["PATH"] = path if path.split(":")[0] == details["scripts"] else f"{details['scripts']}:{path}"
    if details["is_venv"]:
        variables["VIRTUAL_ENV"] = details["environment"]
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and the command would inherit that
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(program[0], program, variables)
    except OSError as error:
        raise UsageError(f"{program[0]} cannot be run: {error.strerror}") from None


def inspect(options: Namespace, console: Console) -> int:
    from rocmpin.api.inspecting import inspect_wheels

    report = inspect_wheels(options.wheels, _settings(options))

    def render() -> None:
        parts = [text.wheel_text(facts, verbose=console.verbose) for facts in report.details["wheels"]]
        parts.append(text.findings_text(report.findings, verbose=console.verbose))
        parts += [f"on ROCm {report.target.rocm}: {report.verdict}"] if report.target and report.target.rocm else []
        console.show("\n\n".join(filter(None, parts)))

    return _finish(options, console, report, render)


def matrix(options: Namespace, console: Console) -> int:
    from rocmpin.api import curating

    settings, names = _settings(options), options.names
    if (options.action == "show" and names) or (options.action == "draft" and not names):
        raise UsageError(
            "`matrix draft` takes wheels or requirements, and `matrix show` only options",
            hint="see `rocmpin matrix --help`",
        )
    report: Report
    if options.action == "show":
        report = curating.show_matrix(settings)
        page = text.matrix_text(report, markdown=options.format == "markdown")
    elif options.action == "rules":
        report = curating.list_rules(settings)
        listed = [
            ["rule", "severity", "meaning", "evidence"],
            *(list(rule.values()) for rule in report.details["rules"]),
        ]
        page = text.markdown_table(listed) if options.format == "markdown" else text.table([row[:3] for row in listed])
    elif options.action == "check":
        report = curating.check_matrix([*(settings.completed().matrix or ()), *names])
        rows = ", ".join(f"{number} {name}" for name, number in report.details.get("rows", {}).items())
        page = f"ok: the matrix of {report.details['date']} has {rows}" if rows else ""
    elif options.action == "verify":
        report = curating.verify_matrix(
            settings, options.source or (), names, measure=bool(options.measure), progress=console
        )
        page = f"{report.verdict}: compared {text.count(report.details['compared'], 'build')}"
    else:
        report = curating.draft_matrix_rows(
            names, settings, (options.source or [None])[-1], options.channel, options.url, console
        )
        page = report.text.rstrip()
    brief = [f"{f.location or f.severity}: {f.message}" for f in report.findings]
    return _finish(options, console, report, lambda: console.show("\n".join(filter(None, [*brief, page]))))


def cache(options: Namespace, console: Console) -> int:
    from rocmpin.api.caching import manage_cache

    report = manage_cache(clear=options.action == "clear")
    folder, sections = report.details["folder"], report.details["sections"]
    total = format_size(sum(section["bytes"] for section in sections.values()))
    rows = [
        [name, text.count(section["files"], "file"), format_size(section["bytes"])]
        for name, section in sections.items()
    ]
    pages = {
        "dir": folder,
        "clear": f"Removed {total} from {folder}",
        "show": f"{folder}: {total}\n{text.table(rows, '  ')}",
    }
    return _finish(options, console, report, lambda: console.show(pages[options.action]))


COMMANDS: dict[str, Callable[[Namespace, Console], int]] = {
    command.__name__: command
    for command in (lock, install, download, audit, explain, doctor, env, run, inspect, matrix, cache)
}
