"""Reads the tables in `data/`."""

import csv
from dataclasses import dataclass
from pathlib import Path

FOLDER = Path(__file__).parent / "data"
UNKNOWN = "?"


@dataclass(frozen=True)
class Provenance:
    sources: tuple[str, ...]  # keys of sources.csv
    unverified: tuple[str, ...]  # columns, or `all`

    def mark(self, column: str) -> str:
        """Return " (unverified)" if this column's value is unconfirmed, or else an empty string."""
        return " (unverified)" if {column, "all"} & set(self.unverified) else ""


NO_PROVENANCE = Provenance((), ())


def exists(table: str) -> bool:
    return (FOLDER / f"{table}.csv").is_file()


def rows(table: str) -> list[dict[str, str]]:
    with (FOLDER / f"{table}.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def provenance(row: dict[str, str]) -> Provenance:
    return Provenance(tuple(row["sources"].split()), tuple(row["unverified"].split()))


def known(value: str) -> str | None:
    return None if value == UNKNOWN else value


def known_list(value: str) -> tuple[str, ...] | None:
    return None if value == UNKNOWN else tuple(value.split())
