"""`where --show`: finds the lines that compute, in the source that is on disk."""
