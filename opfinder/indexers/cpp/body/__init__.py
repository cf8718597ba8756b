"""Reads the calls out of a C++ function body, with as much of each argument's type as the body shows."""
