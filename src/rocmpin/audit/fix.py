"""Rewrite a requirements file with the fewest changes that make it pass."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from rocmpin.audit.judge import Audit, Auditor
from rocmpin.audit.replacement import Members, family_of, nearest_sets
from rocmpin.files import TextFile, read_text
from rocmpin.matrix import Matrix, profile_of
from rocmpin.model import MAIN_INDEX, Distribution, Location, Requirement, Severity
from rocmpin.rules.conditions import concerns_target, triggers

_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_PARTS = re.compile(r"(\s*)(.*?)((?:\s*;\s+|;(?=\s*[(a-z_])).*?|\s+#.*?|\s*)([\r\n]*)$", re.DOTALL)
_INDEX_OPTION = re.compile(r"(\s*(?:--extra-index-url|--index-url|--find-links|-i|-f)[\s=]*)(\S+)")


class Edit(NamedTuple):
    place: Location
    action: str
    """replace, delete, add-before or add-after."""
    text: str = ""
    essential: bool = False
    """Needed to install the result, though the audit would pass without it."""


class Fix(NamedTuple):
    originals: Mapping[str, TextFile]
    edited: Mapping[str, TextFile]
    audit: Audit

    def diff(self) -> str:
        parts: list[str] = []
        for name, file in self.edited.items():
            before, after = (text.removesuffix("\n").split("\n") for text in (self.originals[name].text, file.text))
            parts += difflib.unified_diff(before, after, name, name, lineterm="")
        return "".join(f"{line}\n" for line in parts)


def can_rewrite(audit: Audit) -> bool:
    """Hashes cannot be worked out offline, and a file that has them was made by a tool that can."""
    document = audit.document
    return (
        document.format == "requirements"
        and not document.header
        and not any(need.hashes for need in document.requirements)
    )


def fix_file(auditor: Auditor, file: TextFile, audit: Audit) -> Fix | None:
    """None if no change leaves the file without errors and better than it was."""
    originals = {file.name: file}

    def attempt(edits: Sequence[Edit]) -> Fix:
        names = dict.fromkeys(edit.place.file for edit in edits)
        originals.update((name, read_text(name)) for name in names if name not in originals)
        edited = {name: _apply(originals[name], [edit for edit in edits if edit.place.file == name]) for name in names}
        again = replace(auditor, selection=replace(auditor.selection, edited=edited))
        return Fix(originals, edited, again.audit(edited.get(file.name, file)))

    matrix, document = auditor.matrix, audit.document
    findings = [finding for finding in audit.findings if not matrix.rules[finding.rule].needs]
    nearest = nearest_sets(matrix, document.target, audit.dists, findings, auditor.waivers)
    edits = [edit for family, members in nearest.items() for edit in _set_edits(matrix, file, audit, family, members)]
    edits += _bound_edits(matrix, audit, [dist for members in nearest.values() for dist in members.values()], edits)
    best = attempt(edits)
    if best.audit.faults[0] or best.audit.faults >= audit.faults:
        return None
    for edit in [edit for edit in reversed(edits) if not edit.essential]:
        fewer = [other for other in edits if other is not edit]
        leaner = attempt(fewer)
        if leaner.audit.faults <= best.audit.faults and _doubts(leaner.audit) <= _doubts(best.audit):
            edits, best = fewer, leaner
    return best


def _doubts(audit: Audit) -> int:
    return sum(finding.severity is Severity.UNKNOWN for finding in audit.findings)


def _set_edits(matrix: Matrix, file: TextFile, audit: Audit, family: str, members: Members) -> Iterator[Edit]:
    lines = [
        need
        for need in (*audit.document.requirements, *audit.document.constraints)
        if need.location and need.applies(audit.document.target)
        if family_of(matrix, need.name) == family or (family == "jax" and need.name.startswith("jax-cuda"))
    ]
    places = [need.location for need in lines if need.location and need in audit.document.requirements]
    if not places:
        return
    current = {dist.name: dist for dist in audit.dists}
    marker = next((f" ; {need.marker}" for need in lines if need.marker), "")
    for role, member in members.items():
        own = [need for need in lines if need.name == member.name] or [n for n in lines if matrix.slot(n.name) == role][
            :1
        ]
        lines = [need for need in lines if need not in own]
        text = _requirement(matrix, audit, member)
        for need in own:
            assert need.location
            extras = sorted(extra for extra in need.extras if not extra.startswith(("rocm", "cuda", "cpu")))
            named = text.replace(member.name, f"{member.name}[{','.join(extras)}]", 1) if extras else text
            yield Edit(need.location, "replace", named, essential=any(e.startswith("cuda") for e in need.extras))
        if not own:
            # Left open, the next release of jaxlib would come in under an old plugin.
            yield Edit(
                places[-1], "add-after", text + marker, essential=role == "jaxlib" and current.get("jaxlib") is None
            )
    yield from (
        Edit(need.location, "delete") for need in lines if need.location and need in audit.document.requirements
    )
    for index in dict.fromkeys(member.index for member in members.values() if member.version and member.version.local):
        was_installable = not any(need.pin and need.pin.local for need in audit.document.requirements)
        yield from _index_edits(matrix, file, index or "", places[0], essential=was_installable)


def _requirement(matrix: Matrix, audit: Audit, member: Distribution) -> str:
    profile = profile_of(matrix, member)
    url = profile.build and matrix.fixed_address(profile.build, audit.document.target.python)
    return f"{member.name} @ {url}" if url else f"{member.name}=={member.version}"


def _index_edits(matrix: Matrix, file: TextFile, index: str, before: Location, *, essential: bool) -> Iterator[Edit]:
    wanted = matrix.locate(index)
    if wanted is None or index == MAIN_INDEX or wanted.source.kind == "files":
        return
    action = "add-before"
    for number, line in enumerate(file.text.split("\n"), 1):
        option = _INDEX_OPTION.match(line)
        if option is None:
            continue
        origin, is_main = matrix.locate(option[2]), option[1].strip().startswith(("-i", "--index-url"))
        # An extra index for CUDA or the CPU stays: another platform's line may need it.
        ours = origin and origin.source.id.partition("-")[0] == wanted.source.id.partition("-")[0]
        if origin and ours and (is_main or not origin.channel.startswith(("cu", "cpu", "xpu"))):
            if origin != wanted:
                yield Edit(Location(file.name, number), "replace", option[1].lstrip() + index.rstrip("/"))
            return
        if is_main and (before.file != file.name or number > (before.line or 0)):
            before, action = Location(file.name, number), "add-after"  # pip forgets extra indexes above this line
    flag = "--find-links" if wanted.source.kind == "listing" else "--extra-index-url"
    yield Edit(before, action, f"{flag} {index.rstrip('/') if flag != '--find-links' else index}", essential)


def _bound_edits(matrix: Matrix, audit: Audit, members: Sequence[Distribution], edits: Sequence[Edit]) -> list[Edit]:
    """The bounds that the matrix's rules put on other packages, such as numpy<2."""
    target = audit.document.target
    families = {family_of(matrix, member.name) for member in members}
    after = [*members, *(dist for dist in audit.dists if family_of(matrix, dist.name) not in families - {None})]
    lines = {matrix.slot(need.name): need for need in audit.document.requirements if need.applies(target)}
    lasts = [edit.place for edit in edits if edit.action != "delete" and not edit.text.startswith("-")]
    brought = {name for dist in after if (package := matrix.package(dist.name)) for name in package.depends_on}
    bounds: dict[str, Requirement] = {}
    added = []
    for rule in matrix.rules.values():
        if not (rule.needs and rule.severity is Severity.ERROR and concerns_target(rule, target, target.rocm)):
            continue
        subject = next((dist for dist in after if triggers(matrix, rule, profile_of(matrix, dist))), None)
        if subject is None:
            continue
        if (line := lines.get(matrix.slot(rule.needs.name))) and not matrix.family(line.name):
            bounds[line.name] = replace(line, specifier=rule.needs.specifier, url=None)
        elif lasts and subject in members and (rule.adds or rule.needs.name in brought):
            added.append(Edit(lasts[-1], "add-after", str(rule.needs), essential=True))
    taken = {edit.place for edit in edits if edit.action in ("replace", "delete")}
    return [
        *(Edit(n.location, "replace", str(n)) for n in bounds.values() if n.location and n.location not in taken),
        *added,
    ]


def _apply(file: TextFile, edits: Sequence[Edit]) -> TextFile:
    """Everything but the requirement itself stays: indentation, marker, comment and line end."""
    lines = _LINE.findall(file.raw)
    found = re.search(r"\r\n|\r|\n", file.raw)
    newline = found[0] if found else "\n"
    unterminated = not file.raw.endswith(("\r", "\n"))
    if unterminated:
        lines[-1] += newline
    before, after = [""] * len(lines), [""] * len(lines)
    for edit in edits:
        first = last = (edit.place.line or 1) - 1
        while last + 1 < len(lines) and lines[last].rstrip().endswith("\\"):
            last += 1
        end = last
        while end + 1 < len(lines) and re.match(r"[ \t]+#", lines[end + 1]):
            end += 1  # its `# via` notes
        if edit.action == "add-before":
            before[first] += edit.text + newline
        elif edit.action == "add-after":
            after[end] += edit.text + newline
        elif edit.action == "delete":
            lines[first : end + 1] = [""] * (end + 1 - first)
        elif parts := _PARTS.match("".join(line.rstrip()[:-1] for line in lines[first:last]) + lines[last]):
            rest = f" {parts[3]}" if "@" in edit.text and parts[3].startswith(";") else parts[3]
            lines[first : last + 1] = [parts[1] + edit.text + rest + parts[4], *[""] * (last - first)]
    raw = "".join(map("".join, zip(before, lines, after, strict=True)))
    return file._replace(raw=raw.removesuffix(newline) if unterminated else raw)
