"""Class folders, and public data sets as they are downloaded."""
