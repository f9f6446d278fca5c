"""Worker processes, look-ahead, atomic writes, progress bars and safe spreadsheet cells."""
