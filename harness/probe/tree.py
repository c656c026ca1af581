"""Builds the tree of an attempt's Python processes, and finds the role of each process."""

import os
import re
from typing import Any, Dict, Iterator, Optional

# Scripts and modules whose children are the job's own workers.
_LAUNCHER = re.compile(
    r"(.*/)?(torchrun|accelerate(-launch)?|deepspeed|ds|horovodrun|fabric)$"
    r"|(torch\.distributed|accelerate\.commands|deepspeed\.launcher)\."
)


class Process:
    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.parent: Optional[Process] = None  # the nearest Python process above it
        self.has_shell = False  # whether a shell or other program is between it and `parent`
        self.program = ""  # empty for a fork, and for a process that is not Python
        self.rank: Optional[str] = None
        self.is_tool = False
        self.is_users_worker: Optional[bool] = None
        self.is_test_worker = False
        self.started_in: Optional[str] = None  # the test that its parent was running
        self.running: Optional[str] = None  # the test that this process is running
        self.has_reported = False
        self.has_exited = False
        self.found_its_program = True
        self.is_stopped = False  # whether another process of the attempt killed it
        self.signal: Optional[int] = None  # the signal that it died of

    def lineage(self) -> Iterator["Process"]:
        """Yield this process, then its ancestors."""
        process: Optional[Process] = self
        while process:
            yield process
            process = process.parent

    @property
    def test(self) -> Optional[str]:
        """The test during which this process or an ancestor was started, if any."""
        return next((each.started_in for each in self.lineage() if each.started_in), None)


class Tree:
    def __init__(self, main_pid: int, prefixes: "tuple[str | None, ...]") -> None:
        """Start an empty tree for an attempt whose main process has the id `main_pid`.

        `prefixes` are the `sys.prefix` folders of the stack's Python and of the project's build.
        """
        self.main_pid = main_pid
        self.processes: "list[Process]" = []
        self._by_pid: Dict[int, Process] = {}
        self._prefixes = prefixes

    def get(self, pid: int) -> Process:
        return self._by_pid.get(pid) or self._add(pid)

    def _add(self, pid: int) -> Process:
        self.processes.append(Process(pid))
        self._by_pid[pid] = self.processes[-1]
        return self.processes[-1]

    def take(self, kind: str, pid: int, event: Dict[str, Any]) -> Process:
        """Update the tree with an event, and return the process that wrote the event."""
        if kind in ("start", "fork"):
            return self._begin(pid, event)
        process = self.get(pid)
        if kind == "worker":
            child = self._child(event["child"], process)
            child.parent, child.is_users_worker = process, event["is_users"]
            child.started_in = process.running
        elif kind == "stopped":
            child = self._child(abs(event["child"]), process)
            child.is_stopped = child.signal is None
        elif kind == "died":
            self._child(event["child"] or -len(self.processes), process).signal = event["signal"]
        elif kind == "running":
            process.running = event["test"]
        elif kind == "test_worker":
            process.is_test_worker = True
        elif kind == "reported":
            process.has_reported = True
        elif kind == "exit":
            process.has_exited, process.found_its_program = True, event["found_its_program"]
        return process

    def _child(self, pid: int, parent: Process) -> Process:
        """Return the child with this id, adding it if it has not reported yet or is not Python."""
        if pid not in self._by_pid:
            child = self._add(pid)
            child.parent, child.started_in = parent, parent.running
        return self._by_pid[pid]

    def _begin(self, pid: int, event: Dict[str, Any]) -> Process:
        known = self._by_pid.get(pid)
        # A process that calls `exec` keeps its node. The id of an ended process may be reused.
        process = known if known and not (known.has_exited or known.signal) else self._add(pid)
        parent = self._by_pid.get(int(event["parent"] or 0))
        if parent and not process.parent and process not in parent.lineage():
            process.parent, process.started_in = parent, parent.running
        process.has_shell = bool(parent and event["ppid"] != parent.pid)
        process.program, process.rank = event.get("program", ""), event.get("rank")
        process.found_its_program = event.get("found_its_program", True)
        process.is_tool = event.get("is_tool", False) and event["prefix"] not in self._prefixes
        if process.is_users_worker is None:  # The process that started it knows better.
            process.is_users_worker = event.get("is_users")
        return process

    def role(self, process: Process) -> str:
        """Return the process's role, as a value of `Fault.role`."""
        parent = process.parent
        if process.pid == self.main_pid:
            return "main"
        if process.is_tool or process.started_in:
            return "helper"
        if parent is None or (process.has_shell and parent.program.endswith(".ipynb.py")):
            return "inline" if process.program == "-c" else "script"
        if self.role(parent) in ("helper", "inline"):
            return "helper"
        # Lightning starts its other ranks by running the script again.
        is_a_rank = process.rank != parent.rank and _same_file(process.program, parent.program)
        is_launched = is_a_rank or _LAUNCHER.match(parent.program)
        is_the_job = is_launched or process.is_users_worker or process.is_test_worker
        return "worker" if is_the_job else "helper"

    def steps(self) -> "list[Process]":
        """Return the Python processes that the command itself started, in order."""
        return [
            each for each in self.processes if each.program and not (each.parent or each.is_tool)
        ]


def _same_file(one: str, other: str) -> bool:
    return one != "-c" and os.path.basename(one) == os.path.basename(other)
