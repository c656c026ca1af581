"""Formats a doctor report, as text or JSON."""

import re

import click

from harness.core.model.doctor_report import DoctorReport
from harness.core.serialization import serialize
from harness.core.text import one_line
from harness.reports.documents import json_document
from harness.reports.grid import wrap

_COLOURS = {"ok": "green", "warning": "yellow", "fault": "red"}
_GLUE = "\0"  # replaces the spaces in a command, so that wrapping keeps it whole for copying


def as_json(doctor_report: DoctorReport) -> str:
    return json_document("doctor", serialize(doctor_report))


def render(doctor_report: DoctorReport, *, colour: bool = False) -> str:
    names = max(len(check.name) for check in doctor_report.checks) + 2
    statuses = max(len(check.status) for check in doctor_report.checks) + 2
    indent = " " * (names + statuses)
    lines = []
    for check in doctor_report.checks:
        first, *rest = _wrapped(check.finding, indent) or [indent]
        status = check.status.ljust(statuses)
        shown = click.style(status, fg=_COLOURS.get(check.status)) if colour else status
        lines += [check.name.ljust(names) + shown + first.lstrip(), *rest]
        if check.fix:
            label = "Fix: " if check.status in ("fault", "warning") else ""
            lines += _wrapped(label + check.fix, indent)
    return "\n".join([*lines, "", *_wrapped(doctor_report.summary, "")]) + "\n"


def _wrapped(text: str, indent: str) -> list[str]:
    glued = re.sub(r"`[^`]*`", lambda found: found[0].replace(" ", _GLUE), one_line(text, 1000))
    lines = wrap(glued, indent, indent, break_long_words=False)
    return [line.replace(_GLUE, " ") for line in lines]
