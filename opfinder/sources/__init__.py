"""Chooses and obtains a PyTorch tree. Never parses it, and never writes to a user's own."""
