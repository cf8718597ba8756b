"""The numeric-difference harness behind `opfinder run`. Prints nothing; only `worker/` imports torch."""
