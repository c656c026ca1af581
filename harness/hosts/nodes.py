"""A Slurm cluster's nodes, in kinds that are taken to have one driver and one GPU model. No I/O."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from harness.errors import BadInput
from harness.text import likely_fix

SINFO_FORMAT = "%N|%P|%f|%G|%c|%l|%T|%a"
_OUT_OF_SERVICE = re.compile(r"down|drain|fail|future|inval|maint|unknown|perfctrs")
_FEATURE = r"[\w.:=+-]+"


@dataclass(frozen=True)
class SlurmRequest:
    partitions: Sequence[str] = ()
    constraints: Sequence[str] = ()  # alternatives
    options: Sequence[str] = ()  # for salloc


@dataclass(frozen=True)
class Node:
    """One that is in two partitions is listed for each."""

    name: str
    partition: str
    is_default: bool  # its partition
    features: frozenset[str]
    gres: str  # its GPUs alone, as Slurm writes them
    gpus: int
    cpus: int
    minutes: float  # that a job may take
    in_service: bool  # it takes new jobs
    is_down: bool  # its jobs have ended too


@dataclass(frozen=True)
class Kind:
    nodes: tuple[Node, ...]
    others: tuple[str, ...]  # that its partition and features would let in too

    @property
    def partition(self) -> str:
        return self.nodes[0].partition

    @property
    def features(self) -> list[str]:
        return sorted(frozenset.intersection(*(node.features for node in self.nodes)))

    @property
    def name(self) -> str:
        first, more = self.nodes[0].name, len(self.nodes) - 1
        return f"node {first}" + (f" and {more:,} like it" if more else "")


def read(listing: str) -> list[Node]:
    """`listing` is what sinfo prints for `SINFO_FORMAT`."""
    nodes = []
    for fields in (line.strip().split("|") for line in listing.splitlines()):
        if len(fields) != SINFO_FORMAT.count("|") + 1:
            continue
        name, partition, features, gres, cpus, limit, state, available = fields
        gpus = re.findall(r"(?:^|,)(gpu(?::[^:,]+)*:(\d+))", re.sub(r"\(.*?\)", "", gres))
        nodes.append(
            Node(
                name,
                partition.removesuffix("*"),
                partition.endswith("*"),
                frozenset(features.split(",")) - {"(null)", ""},
                ",".join(text for text, _ in gpus),
                sum(int(count) for _, count in gpus),
                int(cpus.rstrip("+")),
                _minutes(limit),
                available == "up" and not _OUT_OF_SERVICE.match(state),
                state.startswith("down"),
            )
        )
    return sorted(nodes, key=lambda node: (node.name, not node.is_default, node.partition))


def _minutes(limit: str) -> float:
    match = re.fullmatch(r"(?:(\d+)-)?(?:(\d+):)?(\d+):\d+", limit)
    if match is None:
        return math.inf
    days, hours, minutes = (int(part or 0) for part in match.groups())
    return (days * 24 + hours) * 60 + minutes


def kinds_of(nodes: Sequence[Node], request: SlurmRequest, *, with_gpus: bool) -> list[Kind]:
    """Where GPUs don't matter, a whole partition is one kind."""
    chosen = _with_features(_in_partitions(nodes, request.partitions), request.constraints)
    if with_gpus:
        chosen = [node for node in chosen if node.gpus] or chosen
    if not request.partitions:
        chosen = [node for node in chosen if node.is_default] or chosen
    groups: dict[object, list[Node]] = {}
    for node in {node.name: node for node in reversed(chosen)}.values():
        hardware = (node.features, node.gres) if with_gpus else None
        groups.setdefault((node.partition, hardware), []).insert(0, node)
    return sorted((_kind(group, nodes) for group in groups.values()), key=lambda kind: kind.name)


def _kind(group: Sequence[Node], nodes: Sequence[Node]) -> Kind:
    kind = Kind(tuple(group), ())
    features, own = set(kind.features), set(group)
    let_in = (n for n in nodes if n.partition == kind.partition and features <= n.features)
    return Kind(kind.nodes, tuple(node.name for node in let_in if node not in own))


def _in_partitions(nodes: Sequence[Node], written: Sequence[str]) -> list[Node]:
    known = sorted({node.partition for node in nodes})
    named = [name.strip() for each in written for name in each.split(",")]
    for name in (name for name in named if name not in known):
        raise BadInput(f"--slurm-partition: there is no `{name}`; {likely_fix(name, known)}")
    return [node for node in nodes if node.partition in (named or known)]


def _with_features(nodes: Sequence[Node], constraints: Sequence[str]) -> list[Node]:
    for text in constraints:
        if not re.fullmatch(rf"{_FEATURE}([&,|]{_FEATURE})*", text):
            raise BadInput(f"--slurm-constraint {text}: join features with & or |, as in a100&nvme")
    either = [set(re.split("[&,]", part)) for text in constraints for part in text.split("|")]
    found = [node for node in nodes if not either or any(each <= node.features for each in either)]
    if constraints and not found:
        known = ", ".join(sorted({feature for node in nodes for feature in node.features}))
        raise BadInput(
            f"--slurm-constraint: no node has {' or '.join(constraints)}; "
            f"their features are: {known or 'none'}"
        )
    return found
