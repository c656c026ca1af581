"""Checks that the good end passes and that the bad end fails."""

from collections.abc import Sequence

from harness.core.model.axes import Axes
from harness.investigate.search.examiner import Examiner


def check_ends(examiner: Examiner, pairs: Sequence[tuple[Axes, Axes]]) -> tuple[Axes, Axes] | None:
    """Return the first (good, bad) pair whose bad end fails, if its good end passes, or None."""
    oracle, (good, bad) = examiner.oracle, pairs[0]
    if not oracle.can_run_now(bad) and oracle.can_run_now(good) and examiner.fails(good):
        return None
    # Detect swapped ends before the long wait for a rare failure.
    is_quiet = len(pairs) == 1 and examiner.fails(bad) is False
    if is_quiet and oracle.can_run_now(good) and examiner.fails(good) is not False:
        return None
    failing = examiner.first_to_fail([bad for _, bad in pairs])
    pair = next((pair for pair in pairs if pair[1] == failing), None)
    return pair if pair and examiner.fails(pair[0]) is False else None
