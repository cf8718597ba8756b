"""The code that watches a script from inside its process. It imports torch."""
