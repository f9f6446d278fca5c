"""What each method learns, and how it is exported."""
