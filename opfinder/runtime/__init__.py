"""What `trace` and `run` share: workers, targets, snippets, and the link from an op to its kernel."""
