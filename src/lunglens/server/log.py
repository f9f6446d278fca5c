"""The server's log, which holds no file name and no DICOM text: either may name a patient."""

import logging
import traceback
import warnings

# These quote the values of DICOM elements and of upload headers in their messages.
QUOTING_LIBRARIES = ("pydicom", "pynetdicom", "highdicom", "nibabel", "python_multipart")

log = logging.getLogger("lunglens.server")


def start_logging() -> None:
    """Log to standard error, and silence the libraries that would quote a file."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    log.setLevel(logging.INFO)
    for name in QUOTING_LIBRARIES:
        logging.getLogger(name).setLevel(logging.CRITICAL + 1)
    warnings.simplefilter("ignore")


def log_failure(task: str, error: BaseException) -> None:
    """Log where an error arose, but not its message."""
    frames = "".join(traceback.format_tb(error.__traceback__))
    log.error("%s failed with %s\n%s", task, type(error).__name__, frames.rstrip())
