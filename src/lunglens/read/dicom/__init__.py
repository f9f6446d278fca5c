"""DICOM files to studies."""
