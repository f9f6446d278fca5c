"""Pages, tables, pictures and DICOM objects made from results."""
