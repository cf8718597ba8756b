"""Views of a run or a sweep."""
