"""The DICOM node: receiving studies and sending results."""
