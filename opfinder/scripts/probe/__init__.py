"""Watches one process of a job, and appends what it sees to that process's log. It judges nothing."""
