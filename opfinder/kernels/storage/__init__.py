"""Writes runs to files and reads them back."""
