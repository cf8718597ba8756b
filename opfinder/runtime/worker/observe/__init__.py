"""Observes a running program: its operator calls, modules, lines, phases and steps.

`trace` and the script checker share this. It imports torch, and judges nothing.
"""
