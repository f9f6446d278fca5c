"""One answer for a whole CT scan, from any model that can give it."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from lunglens.decide.calibration import Floats, softmax
from lunglens.decide.completeness import missing_parts
from lunglens.decide.lungs import LEAST_CHEST, LEAST_LUNG
from lunglens.decide.scan_rules import ABSENCES, ScanRule
from lunglens.decide.verdict import describe_label, in_words, verdict
from lunglens.decide.vote import majority, vote_logits
from lunglens.errors import ReadError
from lunglens.isolation import Workers
from lunglens.models.folder import ModelFolder
from lunglens.models.map_method import MapMethod
from lunglens.models.members import open_members
from lunglens.models.spec import ModelSpec
from lunglens.result import Evidence, Result, Vote
from lunglens.runtime.engine import Engine
from lunglens.screening.answers import result_for, unscored
from lunglens.screening.images import NOT_A_NUMBER, Heatmaps, labels_to_map
from lunglens.screening.refusal import judge_for
from lunglens.screening.scan_inputs import ScanReader
from lunglens.screening.scan_models import READINGS, Reading
from lunglens.study import Study

# The papers read the middle of a scan and assume that it is the middle of the chest.
MOST_OFF_LUNG = 0.25  # of the slices read
NO_LUNGS = "No lungs were found in the slices read; the model is for axial CT of the chest."
GUARDED_SLICES = 5
UNLIKE_SCAN = (
    "This does not look like the chest CT scans that the model is for. It may be another body "
    "part, plane or window, or turned."
)
OFF_LUNG = (
    "This model reads the middle of a scan, and here that is not the middle of the lungs; "
    "a person should look."
)
BY_SLICE_CALIBRATION = "This model was calibrated on single slices, not on whole scans."


class ScanModel:
    """A model and, if it is made of others, its members."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.members = [ScanModel(Engine(member)) for member in open_members(engine.folder)]

    @property
    def networks(self) -> list[Engine]:
        return [each for member in self.members for each in member.networks] or [self.engine]


class ScanAnswer(NamedTuple):
    fields: dict[str, Any]  # of the Result
    logits: Floats | None  # None where no calibration could make a decision of them
    shown: Reading  # whose slices and maps the result shows
    notes: list[str]


def answer_scan(
    model: ScanModel,
    study: Study,
    workers: Workers,
    heatmaps: Heatmaps,
    map_method: MapMethod | None,
    *,
    guard: bool,
) -> Result:
    """Decode the slices that the model asks for, score them, and explain the answer."""
    networks, ref = model.networks, model.engine.folder.ref
    reader = ScanReader(
        study,
        workers,
        [each.folder.spec.preprocessing for each in networks],
        picture=heatmaps != "none",
        while_waiting=lambda: networks[0].session(networks[0].scores_graph),
    )
    try:
        fields, logits, shown, notes = _answer(model, reader)
        missing = (*study.missing, *missing_parts(study, reader.sections))
    except (ReadError, FloatingPointError) as error:
        return unscored(study, "error", str(error), ref)
    if guard and (refusal := _refusal(networks[0].folder, reader)):
        return unscored(study, "refused", refusal, ref)
    method = map_method or shown.spec.default_map
    mapped = labels_to_map(fields["most_likely"], shown.spec.labels, heatmaps)
    evidence = Evidence(
        logits=None if logits is None else logits.astype(np.float32),
        features=shown.features,
        views=shown.views(mapped, method) if mapped else (),
        map_method=method if mapped else None,
    )
    return result_for(
        replace(study, missing=missing),
        labels=model.engine.folder.spec.labels,
        **fields,
        notes=list(dict.fromkeys([*study.notes, *notes])),
        model=ref,
        slice_count=study.slice_count,
        slices=shown.slice_scores(),
        p=shown.pooled.p,
        evidence=evidence,
    )


def _refusal(network: ModelFolder, reader: ScanReader) -> str | None:
    """Refuse a scan without lungs, or one whose best slices a slice model would each refuse."""
    best = sorted(reader.slices.values(), key=lambda each: -each.lung_share)[:GUARDED_SLICES]
    if best[0].lung_share < LEAST_CHEST:
        return NO_LUNGS
    images = (each.inputs[network.spec.preprocessing].prepared.pixels for each in best)
    return UNLIKE_SCAN if all(each.refusal for each in map(judge_for(network), images)) else None


def _answer(model: ScanModel, reader: ScanReader) -> ScanAnswer:
    spec = model.engine.folder.spec
    if spec.method == "ensemble":
        members = [(each.engine.folder.spec, _answer(each, reader)) for each in model.members]
        return _voted(spec, members)
    (network,) = model.networks
    reading = READINGS[network.folder.spec.method](network, reader, spec.scan or ScanRule())
    if not np.isfinite([*reading.slice_logits, reading.pooled.logits]).all():
        raise FloatingPointError(NOT_A_NUMBER)
    notes = [BY_SLICE_CALIBRATION] if spec.kind == "ct-slice" else []
    answer = ScanAnswer(_decided(spec, reading), reading.pooled.logits, reading, notes)
    if reading.pooled.too_few:
        return answer._replace(logits=None)
    return answer if reading.rule.slices == "lungs" else _of_the_middle(answer, spec)


def _decided(spec: ModelSpec, reading: Reading) -> dict[str, Any]:
    pooled, alpha = reading.pooled, reading.rule.alpha
    choice = spec.labels[int(pooled.logits.argmax())]
    if pooled.too_few:
        reason = (
            f"Only {np.sum(~pooled.dropped)} of {len(pooled.dropped)} slice scores are usable, "
            f"too few for the test ever to reach p < {alpha:g}; a person should look."
        )
        return _fields(spec.labels, choice, reason)
    if pooled.p is None or spec.calibration.groups:
        return verdict(pooled.logits, spec.labels, spec.calibration)._asdict()
    sign = "<" if pooled.p < alpha else ">="
    reason = f"The signed-rank test gives p {sign} {alpha:g}: {describe_label(choice)}."
    return _fields([choice], choice, reason)


def _of_the_middle(answer: ScanAnswer, spec: ModelSpec) -> ScanAnswer:
    """Say what the papers' rules left unread, and clear no scan whose lungs they missed."""
    indices, reader = answer.shown.indices.tolist(), answer.shown.reader
    if indices[-1] - indices[0] + 1 < reader.study.slice_count:
        answer.notes.append(
            f"Only slices {indices[0] + 1} to {indices[-1] + 1} of {reader.study.slice_count} "
            "were scored; disease above or below them is missed."
        )
    off_lung = np.mean(np.less(reader.lung_shares(indices), LEAST_LUNG)) > MOST_OFF_LUNG
    if off_lung and answer.fields["most_likely"] in ABSENCES:
        fields = _fields(spec.labels, answer.fields["most_likely"], OFF_LUNG)
        return answer._replace(fields=fields, logits=None)
    return answer


def _voted(spec: ModelSpec, members: list[tuple[ModelSpec, ScanAnswer]]) -> ScanAnswer:
    labels, answers = spec.labels, [answer for _, answer in members]
    choices = [None if a.logits is None else a.fields["most_likely"] for a in answers]
    if spec.scan and spec.scan.vote == "forced":
        ballots = [[choice] if choice else labels for choice in choices]
    else:
        ballots = [answer.fields["possible"] for answer in answers]
    chances = [softmax(a.shown.pooled.logits if a.logits is None else a.logits) for a in answers]
    logits = vote_logits(choices, np.array(chances), labels)
    left = majority(ballots, labels)
    if spec.calibration.groups:
        fields = verdict(logits, labels, spec.calibration)._asdict()
    elif len(left) == 1:
        count = f"{ballots.count(left)} of {len(ballots)}"
        fields = _fields(left, left[0], f"{count} models vote for: {describe_label(left[0])}.")
    else:
        names = in_words([describe_label(label) for label in left])
        reason = f"No majority decides between {names}; a person should look."
        fields = _fields(left, max(left, key=lambda name: logits[labels.index(name)]), reason)
    fields["votes"] = [
        Vote(
            model=member.name,
            label=ballot[0] if len(ballot) == 1 else None,
            probabilities=answer.fields.get("probabilities"),
        )
        for (member, answer), ballot in zip(members, ballots, strict=True)
    ]
    notes = [f"The slice scores and maps are those of {members[0][0].name}.", *answers[0].notes]
    return ScanAnswer(fields, logits if any(choices) else None, answers[0].shown, notes)


def _fields(left: list[str], most_likely: str, reason: str) -> dict[str, Any]:
    """Return an answer without probabilities, which neither a p-value nor a vote is."""
    return {
        "status": "decided" if len(left) == 1 else "uncertain",
        "label": left[0] if len(left) == 1 else None,
        "possible": left,
        "most_likely": most_likely,
        "reason": reason,
    }
