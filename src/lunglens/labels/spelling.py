"""Labels as data spells them: their one spelling, their classes, and a proposal for a schema."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any
from unicodedata import normalize

from natsort import natsorted

from lunglens.labels.schema import Label, LabelSchema, in_words

USUAL_ORDER = ("normal", "negative", "non-covid", "pneumonia", "covid")
NOT_COVID = ("non-covid", "negative")
PNEUMONIAS = ("viral pneumonia", "bacterial pneumonia")
# A model that lacks a label's own class takes the first of these that it has.
CONTAINED_IN = {
    **dict.fromkeys(("normal", "other", "pneumonia"), NOT_COVID),
    **dict.fromkeys(PNEUMONIAS, ("pneumonia", *NOT_COVID)),
    "covid": ("pneumonia",),
}
WORDS = {"covid": "COVID-19", "non-covid": "not COVID-19", "other": "another finding"}
MOST_NAMED_FINDINGS = 3

_COVID = r"(covid([ _-]?19)?|sars[ _-]?cov[ _-]?2)"
# These match a label whose hyphens and underscores have become spaces.
WELL = re.compile(r"normals?|healthy|well|controls?|clear|unremarkable|no ?findings?")
NEGATIVE = re.compile(r"negative|neg|absent|none|no|not detected")
NAMES_NO_FINDING = re.compile(r"positive|pos|present|yes|detected|abnormal|ill|sick|other|\d+")
OPACITY = re.compile(r"((viral|bacterial) )?pneumonia|covid|(lung )?opacity|consolidation")
NONE_OF = re.compile(r"(no|without|negative for|free of|absence of) (?!.*(not |ab)normal).+")
# These must name another label of the model, and even then some are a kind of disease.
NOT_THAT = re.compile(r"no[nt]? ?(.+)|(.+) (?:negative|neg|free|absent)")
KINDS_OF_DISEASE = re.compile("small cell|gram|smear|severe|solid|specific|bacterial|viral")


@lru_cache(maxsize=4096)
def canonical_label(text: str) -> str:
    """Return the one spelling of a label: `COVID-19` is `covid`, `Non_COVID` is `non-covid`."""
    if "|" in text:
        return "|".join(sorted({canonical_label(part) for part in text.split("|")} - {""}))
    label = re.sub("[\u2010-\u2015]", "-", " ".join(normalize("NFKC", text).lower().split()))
    label = label.rstrip(".")
    if re.fullmatch(_COVID, label):
        return "covid"
    return "non-covid" if re.fullmatch(f"no[nt]?[ _-]?{_COVID}", label) else label


def class_names(labels: Iterable[str | None]) -> list[str]:
    """Return the classes that a model of data with these labels has."""
    names = {name for label in labels if label for name in label.split("|")}
    # Beside covid and a single other class, `non-covid` cannot be short for several.
    if "covid" in names and len(names - {"covid", *NOT_COVID}) > 1:
        names -= set(NOT_COVID)
    elif "covid" in names and "non-covid" in names:
        names.discard("negative")
    return [name for name in USUAL_ORDER if name in names] + natsorted(names - set(USUAL_ORDER))


def allowed_classes(label: str, schema: LabelSchema) -> set[str]:
    """Return the classes that a label in data may stand for; none if it does not fit."""
    classes = {canonical_label(name): name for name in schema.names}
    if label in classes:
        return {classes[label]}
    if "|" in label:
        parts = [allowed_classes(part, schema) for part in label.split("|")]
        return set().union(*parts) if all(parts) else set()
    holders = {each.name for each in schema.labels if label in map(canonical_label, each.contains)}
    if not holders and label in NOT_COVID and "covid" in classes:
        return set(schema.names) - {classes["covid"]}
    return holders


def propose_schema(
    names: Sequence[str], stated: Mapping[str, Mapping[str, Any]] | None = None
) -> LabelSchema:
    """Say what labels mean from their spelling, except for the fields that are `stated`.

    A label in doubt is a finding, so that it never clears a study.
    """
    spellings = [canonical_label(name) for name in names]
    fields = [dict((stated or {}).get(spelling, {})) for spelling in spellings]
    findings = {}
    for own, spelling in zip(fields, spellings, strict=True):
        own.setdefault("finding", _is_finding(spelling, spellings))
        if own["finding"]:
            findings[spelling] = own.get("words")
    any_finding = _any_finding(findings)
    labels = []
    for name, spelling, own in zip(names, spellings, fields, strict=True):
        # Never "healthy": a model does not look for other disease.
        is_plain = not own["finding"] and (_is_well(spelling) or _is_finding(spelling, spellings))
        words = f"no {any_finding.removeprefix('a ')}" if is_plain else WORDS.get(spelling, name)
        proposed = {"words": words, "contains": _contained(spelling, spellings)}
        labels.append(Label(name=name, **proposed | own))
    return LabelSchema(labels=tuple(labels), any_finding=any_finding)


def _spaced(label: str) -> str:
    return re.sub("[_-]+", " ", label)


def _is_well(label: str) -> bool:
    return bool(WELL.fullmatch(_spaced(label)) or NEGATIVE.fullmatch(_spaced(label)))


def _negated(label: str, labels: Sequence[str]) -> bool:
    """Say whether a label denies a finding that another label names."""
    match = NOT_THAT.fullmatch(_spaced(label))
    denied = canonical_label(match[1] or match[2]) if match else ""
    named = not {denied, f"{denied} positive"}.isdisjoint(map(_spaced, labels))
    return named and not (_is_well(denied) or KINDS_OF_DISEASE.match(denied))


def _is_finding(label: str, labels: Sequence[str]) -> bool:
    if _is_well(label) or NONE_OF.fullmatch(_spaced(label)):
        return False
    # Beside `normal`, `non-covid` holds the patients who are ill with something else.
    has_well = any(WELL.fullmatch(_spaced(other)) for other in labels)
    return has_well or not (label == "non-covid" or _negated(label, labels))


def _any_finding(findings: Mapping[str, str | None]) -> str:
    """`findings` holds each one's stated words, if it has any."""
    spaced = list(map(_spaced, findings))
    if spaced and all(map(OPACITY.fullmatch, spaced)) and not any(findings.values()):
        return "pneumonia-like opacity"
    named = [words or WORDS.get(name, name) for name, words in findings.items()]
    is_vague = any(map(NAMES_NO_FINDING.fullmatch, named)) or {*findings} & {"other", *NOT_COVID}
    if is_vague or not 0 < len(named) <= MOST_NAMED_FINDINGS:
        return "a finding"
    return in_words(named, "or")


def _contained(label: str, labels: Sequence[str]) -> tuple[str, ...]:
    # Without `covid`, `negative` is negative for something else.
    present = [name for name in labels if name not in NOT_COVID or "covid" in labels]
    return tuple(
        narrow
        for narrow, holders in CONTAINED_IN.items()
        if narrow not in labels and next((h for h in holders if h in present), None) == label
    )
