"""Starts the hook in every Python process of an attempt, then runs any `sitecustomize` it hides."""

import os
import sys

if sys.version_info >= (3, 6) and "HARNESS_PROBE" in os.environ:
    __import__("_harness_probe.hook").hook.Hook(os.environ["HARNESS_PROBE"]).install()

_ours = os.path.dirname(os.path.abspath(__file__))
_module = sys.modules.pop("sitecustomize")
_path = sys.path[:]
sys.path[:] = [folder for folder in _path if os.path.abspath(folder) != _ours]
try:
    __import__("sitecustomize")
except ImportError:
    sys.modules["sitecustomize"] = _module
finally:
    sys.path.insert(0, _ours)
