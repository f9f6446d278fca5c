"""Class folders, `[split/]class/image` or `[split/]class/scan/slice`: Kermany, COV19-CT-DB."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from lunglens.datasets.example import Example, Split
from lunglens.datasets.splits import SPELLINGS
from lunglens.errors import DataError
from lunglens.labels import canonical_label
from lunglens.read import find_studies
from lunglens.read.walking import (
    IMAGE_SUFFIX,
    SYSTEM_FOLDER,
    WORD_SUFFIX,
    is_system_file,
    natural_order,
)
from lunglens.study import Kind, Study

# Kermany counts its bacterial and its viral patients apart, so the cause is part of the id.
KERMANY_PATIENT = re.compile(
    r"person\d+_(bacteria|virus)|(NORMAL2-)?IM-\d+(?=-\d)|(BACTERIA|VIRUS|NORMAL)-\d{5,}(?=-\d)"
)
SCAN_NAME = re.compile(r"(test_)?(ct[ _-]?)?scan[ _-]?\d+", re.IGNORECASE)  # counted per class
MASK_FOLDER = re.compile(r"((lung|infection|lesion)[ _-])?masks?", re.IGNORECASE)
VOLUME_SUFFIX = re.compile(r"\.nii(\.gz)?$", re.IGNORECASE)
PROBED_FOLDERS = 5  # their content tells whether a data set's folders are scans


class _Leaf(NamedTuple):
    """The image files that lie side by side, in a class folder or `below` it."""

    folder: Path
    files: list[Path]
    label: str
    split: Split | None
    below: tuple[str, ...]


def listing(folder: Path) -> tuple[list[Path], list[Path]]:
    """Return the subfolders and the files in natural order, without the system's own."""
    try:
        with os.scandir(folder) as found:
            entries = sorted(filter(_is_users, found), key=lambda entry: natural_order(entry.name))
        return (
            [folder / entry.name for entry in entries if entry.is_dir()],
            [folder / entry.name for entry in entries if not entry.is_dir()],
        )
    except OSError as error:
        raise DataError(f"{folder} cannot be read: {error.strerror}.") from error


def _is_users(entry: os.DirEntry[str]) -> bool:
    """A hidden folder that holds images is the user's; one that holds none is some program's."""
    if not is_system_file(entry.name):
        return True
    if not entry.is_dir() or SYSTEM_FOLDER.fullmatch(entry.name):
        return False
    files = (file for file in Path(entry).rglob("*") if not is_system_file(file.name))
    return any(_is_image(file) and file.is_file() for file in files)


def read_class_folders(root: Path, kind: Kind | None) -> tuple[list[Example], list[str]]:
    """Return the examples, and notes on what is left out."""
    notes: list[str] = []
    leaves = [
        leaf
        for folder, split in _class_folders(root, notes)
        for leaf in _leaves(folder, canonical_label(folder.name), split, (), notes)
    ]
    if not leaves:
        raise DataError(
            f"{root} holds no labelled data: no table with the columns path and label, no known "
            "public data set, and no class folders with images in them."
        )
    nested = [
        leaf for leaf in leaves if leaf.below and not VOLUME_SUFFIX.search(leaf.files[0].name)
    ]
    are_scans = kind == "ct-scan" if kind else _are_scans(nested)
    scans = {leaf.folder for leaf in nested if are_scans}
    examples = []
    for leaf in leaves:
        shared = Example(path=leaf.folder, label=leaf.label, split=leaf.split, kind="ct-scan")
        patient = _folder_patient(leaf, root)
        if leaf.folder in scans:
            examples.append(replace(shared, patient=patient))
            continue
        for file in leaf.files:
            named = KERMANY_PATIENT.match(file.name)
            examples.append(
                replace(shared, path=file, patient=named[0] if named else patient, kind=None)
            )
    return examples, notes


def _class_folders(root: Path, notes: list[str]) -> Iterator[tuple[Path, Split | None]]:
    folders, _ = listing(root)
    parents: dict[Path, Split | None] = {
        folder: SPELLINGS[folder.name.lower()]
        for folder in folders
        if folder.name.lower() in SPELLINGS
    }
    if parents:
        notes += [f"{f} is left out: it is no split." for f in folders if f not in parents]
    for parent, split in (parents or {root: None}).items():
        folders, files = listing(parent)
        classes = [folder for folder in folders if not SCAN_NAME.fullmatch(folder.name)]
        if loose := len(folders) - len(classes) + sum(map(_is_image, files)):
            notes.append(f"{parent}: {loose:,} images or scans in no class folder are left out.")
        yield from ((folder, split) for folder in classes if not MASK_FOLDER.fullmatch(folder.name))


def _leaves(
    folder: Path, label: str, split: Split | None, below: tuple[str, ...], notes: list[str]
) -> Iterator[_Leaf]:
    folders, files = listing(folder)
    if images := list(filter(_is_image, files)):
        yield _Leaf(folder, images, label, split, below)
    elif not folders:
        notes.append(f"{folder} is left out: it holds no image.")
    for inner in folders:
        name = inner.name.lower()
        if inner.is_symlink() and any(inner.samefile(above) for above in inner.parents):
            notes.append(f"{inner} is left out: it links back to a folder above it.")
        elif MASK_FOLDER.fullmatch(name):
            notes.append(f"{inner} is left out: it holds masks.")
        elif name == "images" or name in SPELLINGS:
            yield from _leaves(inner, label, split or SPELLINGS.get(name), below, notes)
        else:
            yield from _leaves(inner, label, split, (*below, inner.name), notes)


def _is_image(file: Path) -> bool:
    """DICOM files often have no extension, or end in a piece of their UID."""
    named_so = IMAGE_SUFFIX.search(file.name) or not WORD_SUFFIX.search(file.name)
    return bool(named_so) and file.name.upper() not in ("DICOMDIR", "LICENSE", "README")


def _are_scans(leaves: list[_Leaf]) -> bool:
    if any(SCAN_NAME.fullmatch(leaf.folder.name) for leaf in leaves):
        return True
    probed = sorted(leaves, key=lambda leaf: -len(leaf.files))[:PROBED_FOLDERS]
    firsts = (
        next((found for found in find_studies([leaf.folder]) if isinstance(found, Study)), None)
        for leaf in probed
    )
    return 2 * sum(study is not None and study.kind == "ct-scan" for study in firsts) > len(probed)


def _folder_patient(leaf: _Leaf, root: Path) -> str:
    """The first folder below the class that has a number in its name; `viral` is no patient."""
    name = next((name for name in leaf.below if re.search(r"\d", name)), "")
    return leaf.folder.relative_to(root).as_posix() if SCAN_NAME.fullmatch(name) else name
