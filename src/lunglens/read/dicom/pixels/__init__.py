"""Decoding DICOM pixel data."""
