"""Labelled data: manifests, class folders and public data sets as they are downloaded."""

from lunglens.datasets.boxes import load_boxes
from lunglens.datasets.example import Dataset, Example, Split
from lunglens.datasets.findings import finding_names, findings_matrix
from lunglens.datasets.labels import label_mask
from lunglens.datasets.loading import join_datasets, load_dataset
from lunglens.datasets.manifest import write_manifest
from lunglens.datasets.splits import with_folds, with_splits

__all__ = [
    "Dataset",
    "Example",
    "Split",
    "finding_names",
    "findings_matrix",
    "join_datasets",
    "label_mask",
    "load_boxes",
    "load_dataset",
    "with_folds",
    "with_splits",
    "write_manifest",
]
