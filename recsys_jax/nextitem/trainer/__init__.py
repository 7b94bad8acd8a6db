"""Runs the plain form for the studies: little padding, many fits at once, checkpoints."""
