"""Runs a job's calls again, in float64, on the other target or compiled, and logs what it measures.

It runs inside the job's processes, on copies and within a memory budget. It runs none of the job's code.
"""
