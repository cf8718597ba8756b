"""The shared code that runs inside workers, which may be under another interpreter."""
