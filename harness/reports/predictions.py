"""Formats predictions for another machine, in the words that every format uses. No I/O."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from harness.catalog.software import Software
from harness.core.model.axes import FRAMEWORKS
from harness.core.model.result import CellResult, Results
from harness.core.model.support import Outlook, Support, SupportedBuild
from harness.core.text import one_line, value_text
from harness.reports import markdown
from harness.reports.facts import some
from harness.reports.grid import aligned, fits, wrap

_COLUMNS = ("image", *FRAMEWORKS, "cuda", "cudnn", "channel")
_MOST_NAMED = 6
_CHANNELS = {"pypi": "PyPI", "pytorch": "PyTorch's index", "wheel": "your wheel"}
_BASES = {"catalog": "the catalog", "binaries": "the built stacks"}


@dataclass(frozen=True)
class Group:
    """Stacks that share a prediction and its reason."""

    support: Support
    reason: str
    stacks: dict[str, CellResult]  # one cell of each, by the stack's name

    @property
    def which(self) -> str:
        return some(list(self.stacks), _MOST_NAMED)


@dataclass(frozen=True)
class Forecast:
    """The predictions for one scenario's cells, ready to be shown."""

    title: str
    caveat: str
    rows: list[list[str]]  # the first has the headings
    groups: list[Group]  # the worst first
    oldest: list[str]

    @property
    def doubts(self) -> list[Group]:
        """Return the groups of stacks whose prediction is anything other than "supported"."""
        return [group for group in self.groups if group.support is not Support.SUPPORTED]


def of(results: Results, cells: Sequence[CellResult]) -> Forecast | None:
    outlook = results.predicted_for
    stacks: dict[str, CellResult] = {}
    for cell in cells if outlook else ():
        # Prefer a cell that ran, since it knows most about an image.
        if cell.stack and cell.prediction and (cell.observed or cell.stack.id not in stacks):
            stacks[cell.stack.id] = cell
    if not (outlook and stacks):
        return None
    shown = list(stacks.values())
    bases = dict.fromkeys(cell.prediction.basis for cell in shown if cell.prediction)
    sources = " and ".join(_BASES.get(basis, basis) for basis in bases)
    return Forecast(
        title=one_line(f"Prediction for {outlook.machine.label}"),
        caveat=f"From {sources}, not from a run on that machine.",
        rows=_rows(shown, with_basis=len(bases) > 1),
        groups=_groups(shown),
        oldest=list(_oldest(outlook, shown)),
    )


def _rows(cells: Sequence[CellResult], with_basis: bool) -> list[list[str]]:
    names = [n for n in _COLUMNS if {getattr(cell.stack, n) for cell in cells} - {None, "pypi"}]
    rows = dict.fromkeys(
        (
            *(value_text(getattr(cell.stack, name) or "-") for name in names),
            str(cell.prediction.support),
            *[cell.prediction.basis] * with_basis,
        )
        for cell in cells
        if cell.prediction
    )
    return [[*names, "prediction", *["from"] * with_basis], *map(list, rows)]


def _groups(cells: Sequence[CellResult]) -> list[Group]:
    groups: dict[tuple[Support, str], Group] = {}
    for cell in cells:
        assert cell.prediction
        key = (cell.prediction.support, one_line(cell.prediction.reason, 1000))
        groups.setdefault(key, Group(*key, {})).stacks.setdefault(_name(cell), cell)
    return sorted(groups.values(), key=lambda group: list(Support).index(group.support))


def _name(cell: CellResult) -> str:
    stack = cell.stack
    assert stack
    framework = stack.framework
    if stack.image or not (framework or stack.cuda):
        return one_line(stack.image or f"Python {stack.python}")
    release = stack.release
    return _label(
        framework, release, stack.cuda, None if stack.channel == "pypi" else stack.channel
    )


def _oldest(outlook: Outlook, cells: Sequence[CellResult]) -> Iterator[str]:
    frameworks = {cell.stack.framework for cell in cells if cell.stack} - {None}
    found = [each for each in outlook.oldest_supported if each.framework in frameworks]
    here = [_of(each) for each in found if each.scenario == cells[0].scenario]
    if here:
        yield f"Oldest supported of these: {'; '.join(here)}."
    elif frameworks:
        yield "None of these is known to be supported."
    oldest = [each for each in found if each.scenario is None]
    newest = [each for each in outlook.newest_supported if each.framework in frameworks]
    for age, builds in (("Oldest", oldest), ("Newest", newest)):
        if builds:
            yield f"{age} supported in the catalog: {'; '.join(map(_of, builds))}."


def _of(build: SupportedBuild) -> str:
    """Return a framework build's label. PyPI is named only for a build from the catalog."""
    is_usual = build.scenario is not None and build.channel == "pypi"
    return _label(build.framework, build.release, build.cuda, None if is_usual else build.channel)


def _label(
    framework: str | None, release: str | None, cuda: str | None, channel: str | None
) -> str:
    label = Software(framework, release, cuda).label
    return one_line(f"{label} from {_CHANNELS.get(channel, channel)}" if channel else label)


def blocks(results: Results, cells: Sequence[CellResult]) -> Iterator[list[str]]:
    """Yield the predictions as blocks of lines for the terminal."""
    if not (forecast := of(results, cells)):
        return
    yield [*wrap(forecast.title), *wrap(forecast.caveat)]
    lines = aligned(forecast.rows)
    if fits(lines):
        yield lines
    for group in forecast.doubts if fits(lines) else forecast.groups:
        yield [
            *wrap(f"predicted {group.support}: {group.reason}", "", "  "),
            *wrap(group.which, "  in: ", "      "),
        ]
    yield [line for text in forecast.oldest for line in wrap(text, "", "  ")]


def markdown_blocks(results: Results, cells: Sequence[CellResult], most: int) -> Iterator[str]:
    """Yield the predictions as Markdown blocks, with at most `most` rows."""
    if not (forecast := of(results, cells)):
        return
    code = markdown.code
    yield f"**{code(forecast.title)}**\\\n{code(forecast.caveat)}"
    heading, *rows = [list(map(code, row)) for row in forecast.rows]
    groups = forecast.doubts
    yield markdown.table(heading, rows[:most]) if most else ""
    for group in groups[: most // 5]:
        yield f"**predicted {group.support}:** {code(group.reason)}\\\nin {code(group.which)}"
    if rows[most:] or groups[most // 5 :]:
        yield "Some predictions are left out; `--format json` has all."
    yield "\\\n".join(map(code, forecast.oldest))
