import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.cache.entries import entries_of, own_sizes, removals, total
from harness.cache.storage import Part, installed_size
from harness.cache.usage import Record, Use
from harness.core.errors import BadInput
from harness.core.quantities import seconds_in
from harness.core.settings import size_of
from harness.runtimes.build_cache import MARK, unused


def entries(sizes, *stacks):
    """Each stack is its parts' letters, when it was last used, and whether it is in use."""
    parts = [Part(name, size, 0, "downloads", "left over") for name, size in sizes.items()]
    uses = [
        Use(Record("stack", names, "here", dict.fromkeys(names, 1000)), last, busy)
        for names, last, busy in stacks
    ]
    return entries_of({"here": parts}, uses)


def test_a_shared_part_goes_with_its_last_stack():
    kept = entries({"a": 100, "b": 10, "c": 1}, ("ac", 2, False), ("ab", 1, False))
    assert (total(kept), own_sizes(kept)) == (111, [10, 1])
    chosen = removals(kept, to_free=11)
    assert [(each.entry.title, each.size) for each in chosen] == [("ab", 10), ("ac", 101)]


def test_a_stack_that_is_being_built_counts_as_it_will():
    assert total(entries({"a": 5}, ("ab", 1, True))) == 1005
    [abandoned] = entries({"a": 5}, ("ab", 1, False))
    assert (abandoned.title, abandoned.size) == ("ab (partly built)", 5)


STACK = st.tuples(st.text("abcdef", min_size=1), st.integers(1, 9), st.booleans())


@given(st.lists(st.integers(1, 99), min_size=6, max_size=6), st.lists(STACK), st.integers(0, 600))
def test_it_frees_enough_and_no_more_and_breaks_nothing_that_stays(sizes, stacks, to_free):
    kept = entries(dict(zip("abcdef", sizes, strict=True)), *stacks)
    chosen = removals(kept, to_free=to_free)
    left = [entry for entry in kept if not any(entry is each.entry for each in chosen)]
    freed = sum(each.size for each in chosen)
    assert freed == total(kept) - total(left)
    assert not {key for each in chosen for key in each.sizes} & {k for e in left for k in e.sizes}
    assert not any(each.entry.in_use for each in chosen)
    assert freed >= to_free or all(entry.in_use for entry in left)
    if chosen:
        assert freed - chosen[-1].size < to_free
        assert all(e.in_use or e.last_used >= chosen[-1].entry.last_used for e in left)


def test_of_buildkits_records_only_ours_go():
    def record(id, parent, description, shared="false"):
        return {
            "ID": id,
            "Parent": parent,
            "Description": description,
            "Shared": shared,
            "InUse": "false",
        }

    ours, theirs = f"mount / from exec /bin/sh -c {MARK} && x", "mount / from exec /bin/sh -c x"
    records = [
        record("base", "", "from local ", "true"),
        record("kept", "base", ours, "true"),
        record("before", "kept", "fileop target"),
        record("run", "before", ours),
        record("after", "run", "[3/3] COPY harness.pth /opt"),
        record("theircopy", "base", "fileop target"),
        record("theirrun", "theircopy", theirs),
        record("onours", "kept", theirs),
    ]
    assert unused(records, records) == ["before", "run", "after"]
    failed = [record("start", "base", "from local "), record("copy", "start", "fileop target")]
    before = [records[0], failed[0] | {"Shared": "true"}, failed[1]]
    assert unused(before, [records[0], *failed]) == ["start", "copy"]


@pytest.mark.parametrize(
    ("written", "count"), [("20g", 20 << 30), ("1.5 GiB", 3 << 29), (" 500MB", 500 << 20), ("0", 0)]
)
def test_sizes(written, count):
    assert size_of("--max-size", written) == count


@pytest.mark.parametrize("written", ["20", "-1g", "1,5g", "g", "", "9" * 400 + "g", "20 gigs"])
def test_what_is_no_size(written):
    with pytest.raises(BadInput, match="such as 20g"):
        size_of("--max-size", written)


def test_ages():
    written = ["30d", "2 weeks", "12H", "45min", "90s", "3m", "30", "-1d"]
    assert list(map(seconds_in, written)) == [2592000, 1209600, 43200, 2700, 90, None, None, None]


@pytest.mark.parametrize(
    ("download", "measured"),
    [(12.8, 50), (34, 128), (714, 1428)],  # MiB of NumPy 1.19.5, Python 3.8 and torch 1.6.0
)
def test_the_guess_of_a_size_is_a_little_low(download, measured):
    assert 0.7 * measured < installed_size(int(download * 2**20)) / 2**20 < measured
