"""Checking a data set before any training: leaks, copies, conflicting labels and shortcuts."""
