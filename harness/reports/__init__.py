"""Formats results for people and programs, and lists the formats in `FORMATS`.

`harness --help` imports this module, so it names the formats' modules without importing them.
"""

from typing import NamedTuple


class Format(NamedTuple):
    """A value of `--format`, and a kind of file that `--report` writes.

    Its module in this package has two functions. `render(source)` returns the report of a `Source`.
    `recognises(path)` says whether a file is such a report, since no other file is overwritten.
    """

    suffix: str
    module: str


FORMATS = {
    "table": Format(".txt", "table"),
    "json": Format(".json", "results_json"),
    "markdown": Format(".md", "issue"),
    "html": Format(".html", "page"),
    "junit": Format(".xml", "junit"),
    "csv": Format(".csv", "spreadsheet"),
}
