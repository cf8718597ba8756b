"""`affected`: from changed lines up to the operators that reach them, and on to their tests."""
