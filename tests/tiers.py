"""Which tests a command runs, and in what order. See docs/development.md."""

import os
import re

import pytest

# Each process takes a file at a time. If a long one came last, the other cores would stand idle.
LONGEST_FIRST = (
    "tests/faults/",
    "tests/video/test_loop.py",
    "tests/end_to_end/test_search.py",
    "tests/end_to_end/test_train.py",
    "tests/end_to_end/",
    "tests/families/sali4vid/test_learning.py",
    # Together, since they share a METEOR process until another folder's test runs.
    "tests/metrics/test_expected_scores.py",
    "tests/metrics/",
    "tests/distributed/",
    "tests/tracking/",
)
MOST_PROCESSES = 4


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the slower tier, as CI does")
    parser.addoption("--long", action="store_true", help="run every tier")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers(config):
    return min(os.cpu_count(), MOST_PROCESSES)


def pytest_collection_modifyitems(config, items):
    tiers = {"quick", *re.findall(r"\w+", config.getoption("markexpr"))}
    if config.getoption("--slow"):
        tiers |= {"slow"}
    if config.getoption("--long"):
        tiers |= {"slow", "long"}
    named = [argument.partition("::") for argument in config.args]
    named = [((config.invocation_params.dir / path).resolve(), test) for path, _, test in named]
    wanted, left_out = [], []
    for item in items:
        is_wanted = tier_of(item) in tiers or any(is_named(item, *name) for name in named)
        (wanted if is_wanted else left_out).append(item)
    config.hook.pytest_deselected(items=left_out)
    items[:] = sorted(wanted, key=place)


def tier_of(item):
    return next((tier for tier in ("long", "slow") if item.get_closest_marker(tier)), "quick")


def is_named(item, path, test):
    """A test's name asks for it whatever its tier, and a file's for all but its long tests."""
    if item.path.resolve() != path:
        return False
    if not test:
        return tier_of(item) != "long"
    name = item.nodeid.partition("::")[2]
    return name == test or name.startswith((f"{test}[", f"{test}::"))


def place(item):
    places = (number for number, path in enumerate(LONGEST_FIRST) if item.nodeid.startswith(path))
    return next(places, len(LONGEST_FIRST))
