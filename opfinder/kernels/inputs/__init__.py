"""Decides what to try: shapes, values, spellings and layouts."""
