"""PNG, JPEG, TIFF and the like to studies."""
