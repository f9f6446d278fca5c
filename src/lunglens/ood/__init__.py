"""The out-of-distribution (OOD) detector: its fit, its file and the input check."""
