"""Files to studies. Each format's library is imported only when a file needs it."""

from lunglens.read.discovery import find_studies, open_study
from lunglens.read.memory import study_from_array, study_from_dataset
from lunglens.read.sources import open_files

__all__ = ["find_studies", "open_files", "open_study", "study_from_array", "study_from_dataset"]
