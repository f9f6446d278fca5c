"""The shipped recipes, their schema and their loading."""
