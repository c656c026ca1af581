"""Renders the HTML report as one self-contained file."""

from harness.reports.page import data, document, overview
from harness.reports.source import Source, starts_with

recognises = starts_with(r'<!doctype html>.*?<p class="eyebrow">harness (report|plan)</p>')


def render(source: Source) -> str:
    """Return the HTML report. It is ASCII, with nothing that a CI runner takes as a command."""
    sections = overview.sections(source.results)
    return document.assemble(overview.page(source.results, sections), data.of(source, sections))
