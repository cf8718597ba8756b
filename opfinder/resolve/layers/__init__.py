"""What stands between a call and its kernel, and what a backend has for an operator."""
