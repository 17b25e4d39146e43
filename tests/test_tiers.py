"""No test falls between the tiers."""

import pytest

from tests import tiers

SUITE = """
import pytest

def test_quick(): pass

@pytest.mark.slow
def test_slow(): pass

@pytest.mark.slow
@pytest.mark.parametrize("size", [pytest.param(9, marks=pytest.mark.long)])
def test_slow_and_long(size): pass
"""


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ([], ["quick"]),
        (["."], ["quick"]),
        (["-m", "slow"], ["slow"]),
        (["--slow"], ["quick", "slow"]),
        (["--long"], ["quick", "slow", "slow_and_long"]),
        (["test_suite.py"], ["quick", "slow"]),
        (["test_suite.py", "-m", "not slow"], ["quick"]),
        (["test_suite.py::test_slow"], ["slow"]),
        (["test_suite.py::test_slow_and_long"], ["slow_and_long"]),
        (["test_suite.py::test_slow_and_long[9]"], ["slow_and_long"]),
    ],
)
def test_a_command_runs_its_tiers_and_what_it_names(pytester, monkeypatch, arguments, expected):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    pytester.makeini("[pytest]\nmarkers =\n slow\n long")
    pytester.makepyfile(test_suite=SUITE)
    run = pytester.inline_run("--collect-only", *arguments, plugins=[tiers])
    items = run.getcall("pytest_collection_finish").session.items
    assert [item.originalname.removeprefix("test_") for item in items] == expected
