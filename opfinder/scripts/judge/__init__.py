"""Reads the logs of a job and gives the verdict. A judge never imports torch, and runs nothing."""
