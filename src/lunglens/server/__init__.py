"""The web app, the HTTP API and the DICOM node, over one durable queue."""

import lunglens.read.dicom.file  # noqa: F401 (it has to be the first to import pydicom)
