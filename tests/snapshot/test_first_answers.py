import pytest

from tests.snapshot.first_answers import SNAPSHOT, first_answers

pytestmark = pytest.mark.slow


def test_first_answers_are_those_of_the_snapshot():
    changed = set(first_answers()) ^ set(SNAPSHOT.read_text().splitlines())
    assert sorted(changed) == [], "if that is meant, run `python -m tests.snapshot` and read the diff"
