import threading
import time

import pytest

from harness.core.context import Context
from harness.core.errors import Stopped
from harness.core.settings import Settings
from harness.stacks import outages


def test_stopping_the_run_ends_a_pause_and_tries_no_more(tmp_path):
    context, tries = Context(Settings(tmp_path)), []

    def work():
        tries.append(time.monotonic())
        threading.Timer(0.1, context.processes.stop.set).start()
        raise OSError

    with pytest.raises(Stopped):
        outages.retried(context, work, lambda *_: 60)
    assert len(tries) == 1
    assert time.monotonic() - tries[0] < 30
