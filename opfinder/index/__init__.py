"""Stores facts and keeps them in step with the files. Knows nothing of what they mean."""
