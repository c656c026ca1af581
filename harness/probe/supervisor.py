"""Runs one job as a real process, watches it from outside, and prints what it saw as JSON.

Standard input stays open while the harness waits. When it closes, the job is ended at once.
"""

import contextlib
import json
import os
import pwd
import selectors
import shutil
import signal
import subprocess
import sys
import time
from typing import Any, Dict, Optional

from . import events, family, loaded, memory
from .hook import STACKS_SIGNAL

_KEPT_BYTES = 1 << 19  # of the start of the output, and as much of its end
_SAMPLE_SECONDS = 0.25
_HEALTH_SECONDS = 120
_SHOWN_ROOT = "/tmp/attempt"


class Abandoned(Exception):
    """The harness has gone."""


class Capture:
    """The start and end of a stream of any length."""

    def __init__(self) -> None:
        self.head, self.tail, self.dropped = bytearray(), bytearray(), 0

    def add(self, data: bytes) -> None:
        room = _KEPT_BYTES - len(self.head)
        self.head += data[:room]
        self.tail += data[room:]
        excess = max(len(self.tail) - _KEPT_BYTES, 0)
        self.dropped += excess
        del self.tail[:excess]

    def text(self) -> str:
        gap = "\n[{:,} bytes left out]\n".format(self.dropped).encode() if self.dropped else b""
        return (self.head + gap + self.tail).decode(errors="replace")


class Supervisor:
    def __init__(self, root: str) -> None:
        self.root = root
        with open(self.path("job.json"), encoding="utf-8") as file:
            self.job = json.load(file)
        self.stdout, self.output = Capture(), Capture()
        self.libraries: "set[str]" = set()
        self.shm_full = False

    def path(self, *parts: str) -> str:
        return os.path.join(self.root, *parts)

    def run(self) -> Dict[str, Any]:
        for name in ("work", "home", "tmp"):
            os.makedirs(self.path(name), exist_ok=True)
        for name in ("events", "stacks"):
            open(self.path(name), "w").close()
        unhealthy = self.health_problem()
        if unhealthy:
            return {"exit_code": None, "unhealthy_before": unhealthy}
        facts = self.run_code()
        if facts["exit_code"] != 0 or facts.get("raised") or facts.get("gpu_error"):
            facts["unhealthy_after"] = self.health_problem()
        return facts

    def health_problem(self) -> Optional[str]:
        if not self.job["gpus"]:
            return None
        command = [sys.executable, "-E", "-S", "-m", "_harness_probe.survey", "cuda"]
        answer = Capture()
        process = self.start(command + self.job["gpus"], self.path("probe"), dict(os.environ))
        ended = self.watch(process, _HEALTH_SECONDS, answer, Capture(), lambda: None)
        family.kill_all()
        if not ended:
            return "the driver gave no answer within {} s".format(_HEALTH_SECONDS)
        try:
            problem: Optional[str] = json.loads(answer.text()).get("problem")
        except ValueError:
            return "asking the driver ended with exit code {}".format(process.returncode)
        return problem

    def environment(self) -> Dict[str, str]:
        user = self.user_name()
        env = {name: value for name, value in os.environ.items() if not name.startswith("XDG_")}
        env.update(
            HOME=self.path("home"),
            TMPDIR=self.path("tmp"),
            PWD=self.path("work"),
            USER=user,
            LOGNAME=user,
            PYTHONUNBUFFERED="1",
        )
        for name, value in self.job["env"].items():
            if value is None:
                env.pop(name, None)
            else:
                env[name] = value
        for name, first in [
            ("PATH", os.path.dirname(sys.executable)),
            ("PYTHONPATH", self.path("probe")),
        ]:
            env[name] = os.pathsep.join(filter(None, [first, env.get(name)]))
        env.update(
            HARNESS_PROBE=self.root,
            HARNESS_PROBE_MODULES=" ".join(self.job["modules"]),
            HARNESS_PROBE_FRAMEWORK=self.job["framework"] or "",
            HARNESS_PROBE_ADJUSTMENT=self.job["adjustment"] or "",
        )
        if "CUDA_CACHE_PATH" in os.environ:
            with contextlib.suppress(OSError):
                os.makedirs(os.environ["CUDA_CACHE_PATH"], exist_ok=True)
        return env

    def user_name(self) -> str:
        with contextlib.suppress(KeyError):
            return pwd.getpwuid(os.getuid()).pw_name
        # Our images let a container name the user that it was started as.
        entry = "harness:x:{}:{}::{}:/bin/sh\n".format(os.getuid(), os.getgid(), self.path("home"))
        with contextlib.suppress(OSError), open("/etc/passwd", "a") as passwd:
            passwd.write(entry)
        return "harness"

    def start(
        self, command: "list[str]", cwd: str, env: Dict[str, str]
    ) -> "subprocess.Popen[bytes]":
        return subprocess.Popen(
            command,
            cwd=cwd,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )

    def run_code(self) -> Dict[str, Any]:
        command = self.job["command"]
        if command[0] in ("python", "python3"):
            command[0] = sys.executable
        env = self.environment()
        program = shutil.which(command[0], path=env["PATH"]) or ""
        watched = self.job["gpus"] if self.job["watch_memory"] else []
        gpu_memory = memory.Watch(watched, self.path("probe")) if watched else None
        started, kills = time.monotonic(), family.out_of_memory_kills()
        try:
            process = self.start(command, self.path("work"), env)
        except OSError as error:
            return {"exit_code": None, "not_started": "{}: {}".format(command[0], error.strerror)}
        ended = self.watch(process, self.job["timeout"], self.stdout, self.output, self.sample)
        seconds = time.monotonic() - started
        self.sample()
        # Read before we end anything, so that errors of our making are not among them.
        facts = events.summarise(self.path("events"), self.job["prefix"])
        facts["gpu_memory"] = gpu_memory and gpu_memory.finish()
        if not ended:
            family.signal_all(STACKS_SIGNAL)
            time.sleep(0.3)
        family.kill_all()
        code = process.returncode
        with open(self.path("stacks"), encoding="utf-8", errors="replace") as stacks:
            facts["stacks"] = stacks.read(_KEPT_BYTES)
        return dict(
            facts,
            exit_code=code if ended and code >= 0 else None,
            signal=_signal_name(-code) if ended and code < 0 else None,
            program_in_stack=os.path.dirname(program) == os.path.dirname(sys.executable),
            timed_out=not ended,
            out_of_memory=family.out_of_memory_kills() > kills,
            seconds=round(seconds, 3),
            stdout=self.stdout.text(),
            stdout_cut=bool(self.stdout.dropped),
            output=self.output.text(),
            libraries=sorted(self.libraries.union(facts["libraries"])),
            shm_full=self.shm_full,
        )

    def watch(
        self, process: Any, timeout: float, stdout: Capture, both: Capture, sample: Any
    ) -> bool:
        """Collects output until the process ends; False if the time runs out first."""
        deadline = time.monotonic() + timeout
        sampled = time.monotonic()
        with selectors.DefaultSelector() as selector:
            selector.register(0, selectors.EVENT_READ, None)
            selector.register(process.stdout, selectors.EVENT_READ, [stdout, both])
            selector.register(process.stderr, selectors.EVENT_READ, [both])
            while process.poll() is None:
                if time.monotonic() > deadline:
                    return False
                _pump(selector, 0.05 if len(selector.get_map()) > 1 else 0.002)
                if time.monotonic() - sampled > _SAMPLE_SECONDS:
                    sample()
                    sampled = time.monotonic()
            # Bounded, since a child that was left behind may go on printing.
            for _ in range(32):
                if not _pump(selector, 0):
                    break
        return True

    def sample(self) -> None:
        """A process that crashes can't report, so look at it while it lives."""
        for pid in family.descendants():
            self.libraries.update(loaded.nvidia_libraries(str(pid)))
        with contextlib.suppress(OSError):
            shm = os.statvfs("/dev/shm")
            self.shm_full = self.shm_full or (shm.f_blocks > 0 and shm.f_bavail == 0)


def _pump(selector: selectors.BaseSelector, wait: float) -> bool:
    ready = selector.select(wait)
    for key, _ in ready:
        data = os.read(key.fd, 1 << 16)
        if not data and key.data is None:
            raise Abandoned
        if not data:
            selector.unregister(key.fileobj)
        for capture in key.data or ():
            capture.add(data)
    return bool(ready)


def _signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return "signal {}".format(number)


def _remove(root: str) -> None:
    for folder, names, _ in os.walk(root):
        for path in (os.path.join(folder, name) for name in names):
            if not os.path.islink(path):
                with contextlib.suppress(OSError):
                    os.chmod(path, 0o700)
    shutil.rmtree(root, ignore_errors=True)


def main(root: str) -> None:
    family.adopt_orphans()
    try:
        facts = Supervisor(root).run()
    except Abandoned:
        sys.exit(1)
    finally:
        family.kill_all()
        _remove(root)
    # The folder's name is random, and must not make equal errors or outputs differ.
    text = json.dumps(facts, ensure_ascii=False).replace(root, _SHOWN_ROOT)
    sys.stdout.buffer.write(text.encode(errors="replace"))
    sys.stdout.buffer.flush()
