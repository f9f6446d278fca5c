"""Pure functions from scores to answers."""
