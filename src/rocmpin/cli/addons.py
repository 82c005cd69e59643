"""The pages of `matrix addons`."""

from __future__ import annotations

import textwrap

from rocmpin.cli.layout import Row, escape_markdown, markdown_table, paragraphs, table
from rocmpin.curate.addons import AddOn, AddOnsReport
from rocmpin.matrix import Rule
from rocmpin.wording import join_words

_WIDTH = 118


def add_ons_markdown(report: AddOnsReport) -> str:
    parts = [" · ".join(f"[{add_on.title}](#{_anchor(add_on.title)})" for add_on in report.add_ons)]
    for add_on in report.add_ons:
        parts += [f"## {add_on.title}", textwrap.fill(_prose(add_on.role.advice), _WIDTH, break_on_hyphens=False)]
        if add_on.choices:
            parts.append(markdown_table(_choice_rows(add_on)))
        if add_on.faults:
            parts.append(markdown_table([["rule", "severity", "what goes wrong"], *map(_fault_row, add_on.faults)]))
    return paragraphs(parts)


def add_ons_text(report: AddOnsReport) -> str:
    parts = []
    for add_on in report.add_ons:
        advice = textwrap.fill(f"{add_on.title}: {add_on.role.advice}", _WIDTH, break_on_hyphens=False)
        parts.append(f"{advice}\n{table(_choice_rows(add_on), '  ')}" if add_on.choices else advice)
    return paragraphs(parts)


def _choice_rows(add_on: AddOn) -> list[Row]:
    rows = [["ROCm", "release", "Python", "source", "evidence", "holds the framework to"]]
    rows += [[rocm, *choice] for choice, rocm in add_on.choices.items()]
    holds_back = any(choice.framework for choice in add_on.choices)
    return [row if holds_back else row[:-1] for row in rows]


def _fault_row(rule: Rule) -> Row:
    scope = [
        join_words(rule.when, "or"),
        f"beside {join_words(rule.beside, 'or')}" if rule.beside else "",
        f"for ROCm {rule.beside_built_for}" if rule.beside_built_for else "",
        f"on ROCm {rule.rocm}" if rule.rocm else "",
        f"on {join_words(rule.gfx, 'or')}" if rule.gfx else "",
        f"needs {rule.needs}" if rule.needs else "",
    ]
    subject = " ".join(filter(None, scope))
    return [rule.id, str(rule.severity), f"{subject}: {rule.summary}" if subject else rule.summary]


def _prose(text: str) -> str:
    """What the matrix puts in backticks stays code."""
    pieces = text.split("`")
    return "`".join(piece if number % 2 else escape_markdown(piece) for number, piece in enumerate(pieces))


def _anchor(title: str) -> str:
    return title.lower().replace(" ", "-")
