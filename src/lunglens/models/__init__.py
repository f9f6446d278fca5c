"""Model folders: their schema, checks and the starter models."""
