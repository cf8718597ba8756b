"""Decides what to try: the calls, and the shapes and values of their inputs."""
