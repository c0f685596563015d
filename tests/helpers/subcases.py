"""Lets a loop over cases or runtimes go on after a failure, in a test or in any helper of it."""

import contextlib
import reprlib

import pytest

# The running test's `subtests` fixture. There is none while a module's fixtures are made.
_subtests = None
_labels = []


@contextlib.contextmanager
def reporting_to(subtests):
    global _subtests
    outer, _subtests = _subtests, subtests
    try:
        yield
    finally:
        _subtests = outer


@contextlib.contextmanager
def subtest(*labels):
    """A failure in it is reported under its labels and those around it, and the test goes on.

    pytest hears only of failures, since it would capture and report each of many thousand passes.
    """
    _labels.append(labels)
    try:
        yield
    except (Exception, pytest.fail.Exception):
        if _subtests is None:
            raise
        words = (x if isinstance(x, str) else reprlib.repr(x) for own in _labels for x in own)
        with _subtests.test(", ".join(words)):
            raise
    finally:
        _labels.pop()


@contextlib.contextmanager
def failing(match=None):
    """`pytest.raises(AssertionError)` for a helper whose failure may come from a `subtest`."""
    with reporting_to(None), pytest.raises(AssertionError, match=match):
        yield
