"""DICOM files to studies."""

import sys

# GDCM takes any `dl` on the path for a Python 2 module and then breaks pydicom's import.
if "dl" not in sys.modules:
    sys.modules["dl"] = None  # type: ignore[assignment]
    try:
        import pydicom  # noqa: F401
    finally:
        del sys.modules["dl"]
