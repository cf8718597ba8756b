"""Turns results into text: terminal, JSON and the other formats. Computes nothing."""
