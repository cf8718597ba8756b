"""Indexes Python modules."""
