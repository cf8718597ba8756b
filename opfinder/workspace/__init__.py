"""A source joined with its index: everything that a query reads."""
