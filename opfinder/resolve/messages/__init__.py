"""From a pasted error or warning to the line that makes it."""
