"""The metrics that an evaluation reports."""
