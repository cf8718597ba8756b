"""Searches the graph from a start, ranks what it finds, and cuts out the tree to show."""
