"""Where the lungs lie in a scan, and whether all of them is there."""
