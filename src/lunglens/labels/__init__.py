"""What a model's labels mean, and the one place that reads their spelling."""

from lunglens.labels.schema import Label, LabelSchema, Triage, in_words, sentence_case
from lunglens.labels.spelling import canonical_label, class_names, propose_schema

__all__ = [
    "Label",
    "LabelSchema",
    "Triage",
    "canonical_label",
    "class_names",
    "in_words",
    "propose_schema",
    "sentence_case",
]
