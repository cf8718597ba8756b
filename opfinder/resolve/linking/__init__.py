"""Joins facts into a graph: what each call, operator and stub leads to. Knows nothing of a query."""
