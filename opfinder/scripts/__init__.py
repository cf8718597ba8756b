"""`opfinder run -f`: finds the operator call to blame in a whole script. Only `worker/` imports torch."""
