"""The database, the queue and the images on disk."""
