"""Parses a query, joins facts into a trail, and ranks what it finds."""
