"""Views of a lookup."""
