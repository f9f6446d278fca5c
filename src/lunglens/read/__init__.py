"""Files to studies. Each format's library is imported only when a file needs it."""

from lunglens.read.finding import find_studies, open_study

__all__ = ["find_studies", "open_study"]
