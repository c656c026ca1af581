"""The operations that the commands call. `public` offers them to Python programs."""

from harness.api.operations import Execution, bisect, export, triage
from harness.api.selection import Selection

__all__ = ["Execution", "Selection", "bisect", "export", "triage"]
