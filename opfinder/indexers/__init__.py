"""One file's text in, facts out."""
