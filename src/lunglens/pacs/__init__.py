"""DICOM on the network, apart from any store."""
