"""Runs in child processes, perhaps under another interpreter.

A target's worker, and all that it imports, needs only torch and the standard library of Python 3.9.
"""
