"""Compares test outcomes across a scenario's cells, to find which differ and where. No I/O."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from harness.core.model.axes import Axes
from harness.core.model.result import FAILING, CellResult, Change
from harness.core.text import axes_text, counted
from harness.reports.facts import some
from harness.verdicts.rule import separate
from harness.verdicts.summary import unambiguous_axes, with_idle_cudnn

ABSENT = "absent"
_ABSENT_MEANING = (
    "A test is absent where the cell has no result for it: it was not collected there, or the run "
    "ended before it."
)
_WHERE_ALL_ARE = "the JSON results have all"
# In the order in which they are listed. A later release may have outcomes that are unknown here.
_OUTCOMES = (*FAILING, "unknown", "skipped", ABSENT, "passed")
_LONGEST_ID = 200
_MOST_NAMED_CELLS = 3
MOST_CHANGES = 10  # of one cell


@dataclass(frozen=True)
class Group:
    """Tests that have the same outcome as each other in every cell."""

    outcomes: tuple[str, ...]  # one for each of the suite's cells
    tests: list[str]

    @property
    def fails(self) -> bool:
        return any(outcome in FAILING for outcome in self.outcomes)

    @property
    def passes_where_it_ran(self) -> bool:
        return set(self.outcomes) <= {"passed", ABSENT}

    def places(self) -> dict[str, list[int]]:
        """Return the positions of the cells that have each outcome, worst outcome first."""
        places: dict[str, list[int]] = {outcome: [] for outcome in _OUTCOMES}
        for position, outcome in enumerate(self.outcomes):
            places[outcome].append(position)
        return {outcome: positions for outcome, positions in places.items() if positions}


@dataclass(frozen=True)
class Suite:
    cells: list[CellResult]  # the cells that gave an answer and have tests
    axes: list[Axes]  # for each of those cells, the axes that tell it from the others
    count: int  # of distinct tests
    differing: list[Group]  # those with a failure first
    always_failing: list[str]
    others: int  # how many of the scenario's cells are not compared

    @property
    def headline(self) -> str:
        differing = sum(len(group.tests) for group in self.differing)
        if len(self.cells) == 1:
            text = tally(self.cells[0])
        elif differing:
            verb = "differs" if differing == 1 else "differ"
            text = f"{differing:,} of {counted(self.count, 'test')} {verb} between cells"
        else:
            text = f"No test differs between cells. Each has {tally(self.cells[0])}"
        if self.others:
            text += f" (not compared: {counted(self.others, 'cell')} with no answer or no tests)"
        return f"{text}."

    @property
    def always_failing_title(self) -> str:
        count = len(self.always_failing)
        where = " in every cell" if len(self.cells) > 1 else ""
        where += " that is compared" if where and self.others else ""
        return f"{counted(count, 'test')} {'fails' if count == 1 else 'fail'}{where}"

    @property
    def labels(self) -> list[str]:
        return list(map(axes_text, self.axes))

    def notes(self, shown: int) -> list[str]:
        """Return the notes to print after the first `shown` groups of differing tests."""
        notes = []
        if count := sum(len(group.tests) for group in self.differing[shown:]):
            verb = "differs" if count == 1 else "differ"
            notes.append(f"{counted(count, 'more test')} {verb} in other ways; {_WHERE_ALL_ARE}.")
        if any(ABSENT in group.outcomes for group in self.differing[:shown]):
            notes.append(_ABSENT_MEANING)
        return notes

    def described(self, group: Group, positions: Sequence[int]) -> str | None:
        """Describe the cells where a group of tests had one outcome, if they are too many to name.

        `positions` are the indexes of those cells. Return None if they are few, or no short rule
        fits them.
        """
        if len(positions) <= _MOST_NAMED_CELLS:
            return None
        cells = counted(len(positions), "cell")
        if positions == list(group.places().values())[-1]:
            return f"the other {cells}"
        chosen = sum(1 << position for position in positions)
        others = (1 << len(self.cells)) - 1 & ~chosen
        found = separate(self.axes, chosen, others, with_idle_cudnn(self.cells))
        return found and f"{cells}, when {escaped(found[0], 1000)}"

    def where(self, group: Group) -> Iterator[tuple[str, str]]:
        """Yield each of a group's outcomes, with a description of the cells that have it."""
        for outcome, positions in group.places().items():
            named = some([self.axes[each] for each in positions], _MOST_NAMED_CELLS, name=axes_text)
            yield outcome, self.described(group, positions) or named


def of(cells: Sequence[CellResult]) -> Suite | None:
    """Compare the cells' tests, or return None if no cell can be compared.

    A cell with no answer is left out, since its tests may have run on the wrong stack.
    """
    compared = [cell for cell in cells if cell.tests and cell.verdict and cell.verdict.is_answer]
    if not compared:
        return None
    tests = dict.fromkeys(test for cell in compared for test in cell.tests)
    alike: dict[tuple[str | None, ...], list[str]] = {}
    for test in tests:
        alike.setdefault(tuple([cell.tests.get(test) for cell in compared]), []).append(test)
    groups = [Group(tuple(map(word, outcomes)), ids) for outcomes, ids in alike.items()]
    differing = [group for group in groups if len(set(group.outcomes)) > 1]
    differing.sort(key=_urgency)
    failing = [t for g in groups if g.fails and len(set(g.outcomes)) == 1 for t in g.tests]
    others = len(cells) - len(compared)
    return Suite(compared, _varying_axes(compared), len(tests), differing, failing, others)


def _urgency(group: Group) -> tuple[bool, bool, int]:
    """Return a sort key that puts failing groups first.

    Tests that differ only by being absent come later, since most tests are absent after a crash.
    """
    is_only_absent = len(set(group.outcomes) - {ABSENT}) == 1
    return not group.fails, is_only_absent, -len(group.tests)


def _varying_axes(cells: Sequence[CellResult]) -> list[Axes]:
    every = [
        {**axes, "device": cell.device}
        for cell, axes in zip(cells, unambiguous_axes(cells), strict=True)
    ]
    counts = Counter(pair for axes in every for pair in axes.items())
    return [{a: v for a, v in axes.items() if counts[a, v] < len(cells)} for axes in every]


def word(outcome: str | None) -> str:
    return ABSENT if outcome is None else outcome if outcome in _OUTCOMES else "unknown"


def tally(cell: CellResult) -> str:
    counts = Counter(map(word, cell.tests.values()))
    parts = (f"{counts[outcome]:,} {outcome}" for outcome in _OUTCOMES if counts[outcome])
    return f"{counted(len(cell.tests), 'test')}: {', '.join(parts)}"


def failing(cell: CellResult) -> list[str]:
    return [test for test, outcome in cell.tests.items() if outcome in FAILING]


def escaped(text: str, limit: int = _LONGEST_ID) -> str:
    """Return a test id on one line. A long id loses its middle, to keep its final parameters."""
    if not text.isprintable():
        text = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
    if len(text) <= limit:
        return text
    end = "..." + text[-limit // 3 :]
    return text[: limit - len(end)] + end


def examples(tests: Sequence[str], most: int) -> list[str]:
    """Return up to `most` tests in order, so that one function's cases don't crowd out others."""
    seen: Counter[str] = Counter()
    turns = []
    for test in tests:
        function = test.partition("[")[0]
        seen[function] += 1
        turns.append(seen[function])
    chosen = sorted(range(len(tests)), key=turns.__getitem__)[:most]
    return [tests[position] for position in sorted(chosen)]


def left_out(count: int) -> list[str]:
    """Return the line that ends a shortened list, or no line if nothing was left out."""
    return [f"and {counted(count, 'more test')}; {_WHERE_ALL_ARE}"] if count > 0 else []


def listed(tests: Sequence[str], most: int, quote: Callable[[str], str] = str) -> list[str]:
    """Return a line for each of up to `most` tests, and one that counts the rest."""
    return [*(quote(escaped(test)) for test in examples(tests, most)), *left_out(len(tests) - most)]


def change_text(change: Change) -> str:
    return f"{escaped(change.name)}: {word(change.before)} -> {word(change.after)}"


def changes_listed(changes: Sequence[Change], most: int = MOST_CHANGES) -> list[str]:
    by_test = {change.name: change for change in changes}
    named = (change_text(by_test[test]) for test in examples(list(by_test), most))
    return [*named, *left_out(len(changes) - most)]
