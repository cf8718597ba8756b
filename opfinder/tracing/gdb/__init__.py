"""Confirms with gdb which functions ran."""
