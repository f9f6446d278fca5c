"""Calibrating a model on held-out studies, or from cross-validation."""
