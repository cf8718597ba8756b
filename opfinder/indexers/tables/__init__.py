"""Indexes the yaml tables of operators and derivatives."""
