"""`where --profile`: reads what a profiler recorded, and finds the source of the costliest kernels."""
