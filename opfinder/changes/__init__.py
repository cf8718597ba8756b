"""What changed in an operator between two sources: `opfinder diff`. Prints nothing."""
