"""Searches the graph, and ranks the code that does a call's work."""
