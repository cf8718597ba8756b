"""One module for each mechanism. Each names it only where a measurement on the job's values shows it."""
