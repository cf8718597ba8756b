"""Renews the snapshot of first answers: `python -m tests.snapshot`. Read the diff before committing it."""

from tests.snapshot.first_answers import SNAPSHOT, first_answers

SNAPSHOT.write_text("".join(f"{row}\n" for row in first_answers()))
