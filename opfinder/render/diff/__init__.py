"""Views of what changed between two sources."""
