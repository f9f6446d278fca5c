"""The HTTP API and who may use it."""
