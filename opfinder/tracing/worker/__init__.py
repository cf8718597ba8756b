"""The process that runs the snippet. It only observes; the parent interprets."""
