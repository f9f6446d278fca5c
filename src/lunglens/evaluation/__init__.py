"""Measuring a model on labelled studies, and calibrating it."""
