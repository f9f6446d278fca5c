"""Pseudonyms that keep a patient's studies on one side of a split, and two people apart."""

import hashlib
import hmac
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from lunglens.read import open_files
from lunglens.read.dicom.file import parse, text
from lunglens.read.dicom.identity import Person, person_of, stated_years
from lunglens.read.sources import header_of

# What anonymisers write for everybody. With a number in it, as in ANON17, it is somebody's.
PLACEHOLDER = re.compile(
    r"(anon[a-z]*|an[oô]nim[a-z]*|unknown|none|null|not?|name|id|n/?a|patient|subject|test|dummy|"
    r"removed|redacted|de-?identified|john|jane|doe|x|0|[\W_])*+",
    re.IGNORECASE,
)
BIRTH_YEARS_APART = 1  # an age and a year leave two possible years of birth
PSEUDONYM_LENGTH = 16


class Visit:
    """One study's claim to be of a person."""

    def __init__(self, files: Sequence[Path]) -> None:
        self.files = files
        header = header_of(str(self.files[0]))
        self.study, self.frame = (
            text(header, keyword) for keyword in ("StudyInstanceUID", "FrameOfReferenceUID")
        )
        self.image = (self.study, text(header, "SeriesInstanceUID"), text(header, "SOPInstanceUID"))
        stated = (text(header, keyword) for keyword in ("PatientID", "PatientName"))
        self.name = next((each for each in stated if not PLACEHOLDER.fullmatch(each)), None)
        year, age = text(header, "StudyDate")[:4], stated_years(text(header, "PatientAge"))
        self.born = int(year) - int(age) if age and year.isdecimal() else None
        self.person = person_of(header)
        header.pop("PatientAge", None)
        self.ageless = person_of(header)

    @cached_property
    def pixels(self) -> bytes:
        digest = hashlib.sha256()
        for stream in open_files(map(str, self.files)):
            digest.update(parse(stream, pixels=True).get("PixelData") or b"")
        return digest.digest()

    def contradicts(self, other: "Visit") -> bool:
        """Say whether two that claim to be of one DICOM study are not."""
        if not self.name and self.frame and other.frame and self.frame != other.frame:
            return True
        is_other_image = self.image == other.image and self.pixels != other.pixels
        return is_other_image or not self.person.can_be(other.person)


class Patient:
    """Studies that can all be of one person."""

    def __init__(self) -> None:
        self._traits: set[tuple[Person, int | None]] = set()
        self._by_study: dict[str, list[Visit]] = defaultdict(list)

    def take(self, visit: Visit) -> bool:
        """Add a study if nothing speaks against it, and say whether that was so."""
        for person, born in self._traits:
            apart = abs(born - visit.born) if born and visit.born else 0
            if apart > BIRTH_YEARS_APART or not person.can_be(visit.ageless):
                return False
        if any(map(visit.contradicts, self._by_study.get(visit.study, ()))):
            return False
        self._traits.add((visit.ageless, visit.born))
        self._by_study[visit.study].append(visit)
        return True


class Pseudonyms:
    """Goes by the patient's id, or else the name, or else the study, while nothing contradicts."""

    def __init__(self, key: bytes) -> None:
        self._key = key
        self._people: dict[str, list[Patient]] = defaultdict(list)

    def of(self, files: Sequence[Path]) -> str:
        """Return the pseudonym for a study's DICOM files."""
        visit = Visit(files)
        name = visit.name or visit.study
        people = self._people[name]
        number = next((n for n, patient in enumerate(people) if patient.take(visit)), len(people))
        if number == len(people):
            people.append(Patient())
            people[-1].take(visit)
        message = f"{name}\0{number}" if number else name
        return f"p{hmac.digest(self._key, message.encode(), 'sha256').hex()[:PSEUDONYM_LENGTH]}"
