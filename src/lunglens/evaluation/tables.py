"""Tables of predictions: read from any tool, and written so that they can be read back."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import get_args

from lunglens.datasets import Example
from lunglens.datasets.manifest import ALIASES, read_split
from lunglens.datasets.tables import Row, Table, column_name, csv_text, known, number, read_table
from lunglens.errors import DataError
from lunglens.evaluation.predictions import OTHER_FINDINGS, Answer, Predictions
from lunglens.labels import LabelSchema, canonical_label, class_names, propose_schema
from lunglens.labels.spelling import NOT_COVID, USUAL_ORDER
from lunglens.result import Status

FORMAT_VERSION = 2  # shared with results.csv, which is read here too
SCORE_PREFIXES = ("p_", "prob_", "probability_", "score_")
PREDICTION_ALIASES = {
    **ALIASES,
    **dict.fromkeys(("truth", "true_label", "ground_truth", "y_true", "target"), "label"),
    **dict.fromkeys(
        ("most_likely", "predicted", "predicted_label", "predicted_class", "pred", "y_pred"),
        "prediction",
    ),
}
OWN_COLUMNS = ("path", "label", "patient", "split", "source", "format_version")
ANSWER_COLUMNS = ("prediction", "status", "possible", "reason")
SUM_TOLERANCE = 0.02  # probabilities rounded to two digits


def read_predictions(path: Path, examples: Sequence[Example] | None = None) -> Predictions:
    """Read a table's answers for the examples or, without any, for the table's own labels."""
    table = read_table(path, ["prediction", "label", "path"], PREDICTION_ALIASES)
    if not table.rows:
        table.problems.raise_if_any()
        raise DataError(f"{path} has no rows below its header.")
    versions = {row.cells.get("format_version", "") for row in table.rows}
    if any(version.isdecimal() and int(version) > FORMAT_VERSION for version in versions):
        raise DataError(f"{path} was written by a newer LungLens. Upgrade to read it.")
    # In the output of `lunglens screen`, `label` is the answer and `source` the file.
    screened = "model_sha256" in table.columns
    rows: Sequence[Row | None]
    if examples is not None:
        rows = _joined(table, "source" if screened else "path", examples)
    elif "label" in table.columns and not screened:
        rows, examples = table.rows, _own_examples(table)
    else:
        raise DataError(
            f"{path} holds no true labels. Give it a column named label, or name the labelled "
            "data after it."
        )
    labels, score_columns = _labels(table, examples)
    missing = Answer("error", reason=f"{path.name} has no row for it.")
    answers = [_answer(table, row, labels, score_columns) if row else missing for row in rows]
    table.problems.raise_if_any()
    schema = _schema(labels, rows, answers)
    return Predictions(name=path.name, schema=schema, examples=examples, answers=answers)


def _schema(labels: list[str], rows: Sequence[Row | None], answers: list[Answer]) -> LabelSchema:
    """A table's triage shows which labels its model took for findings; spelling tells the rest."""
    stated = {
        label: {"finding": row.cells["triage"] == "flagged"}
        for row, answer in zip(rows, answers, strict=True)
        if row and "format_version" in row.cells and row.cells.get("triage") in ("flagged", "clear")
        for label in answer.possible
    }
    return propose_schema(labels, stated)


def predictions_csv(predictions: Predictions) -> str:
    """Return one row for each study, with its truth and its answer."""
    schema = predictions.schema
    header = [*OWN_COLUMNS, "triage", "score", *ANSWER_COLUMNS, *(f"p_{n}" for n in schema.names)]
    unscored: Sequence[object] = [None] * len(predictions.labels)
    rows = (
        [
            *(str(example.path), example.label, example.patient if example.patient_known else ""),
            *(example.split, example.source, FORMAT_VERSION),
            *(answer.triage(schema), answer.score(schema)),
            *(answer.most_likely, answer.status, "|".join(answer.possible), answer.reason),
            *(answer.scores or unscored),
        ]
        for example, answer in predictions.rows
    )
    return csv_text([header, *rows])


def _own_examples(table: Table) -> list[Example]:
    examples, paths = [], set()
    for row in table.rows:
        cells = {name: known(cell) for name, cell in row.cells.items()}
        path = cells.get("path") or f"row {row.number}"
        if not cells["label"]:
            table.problems.add(row.number, "no label", path)
        if path in paths:
            table.problems.add(row.number, "a second prediction for one study", path)
        paths.add(path)
        examples.append(
            Example(
                path=Path(path),
                label=canonical_label(cells["label"]) or None,
                patient=cells.get("patient", ""),
                split=table.problems.checked(row.number, read_split, cells.get("split", "")),
                source=cells.get("source") or None,
                columns={name: cell for name, cell in cells.items() if name not in OWN_COLUMNS},
                row=row.number,
            )
        )
    return examples


def _joined(table: Table, column: str, examples: Sequence[Example]) -> list[Row | None]:
    """Give each example the row whose path ends most like its own, as tools run from anywhere."""
    if column not in table.columns:
        raise DataError(f"{table.path} needs a column named path, to be joined to the data.")
    ending_in: dict[tuple[str, ...], set[Path]] = defaultdict(set)
    for example in examples:
        parts = example.path.parts
        for start in range(len(parts)):
            ending_in[parts[start:]].add(example.path)
    claims: dict[Path, dict[int, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for row in table.rows:
        parts = PurePosixPath(row.cells[column].replace("\\", "/")).parts
        ending = next((parts[at:] for at in range(len(parts)) if parts[at:] in ending_in), None)
        if ending and len(ending_in[ending]) == 1:
            claims[min(ending_in[ending])][len(ending)].append(row)
        elif ending == parts:
            cause = "several studies' paths end like this; write more of the path"
            table.problems.add(row.number, cause, row.cells[column])
    best = {path: by_length[max(by_length)] for path, by_length in claims.items()}
    for _, *others in best.values():
        for row in others:
            table.problems.add(row.number, "a second prediction for one study", row.cells[column])
    table.problems.raise_if_any()
    if not best:
        raise DataError(
            f"no path in {table.path} is one of the data's, such as {examples[0].path}."
        )
    return [best[example.path][0] if example.path in best else None for example in examples]


def _labels(table: Table, examples: Sequence[Example]) -> tuple[list[str], dict[str, str]]:
    """Return the tool's classes, and the column of scores for each that has one."""
    true = [label for label in class_names(e.label for e in examples) if label != OTHER_FINDINGS]
    said = {canonical_label(known(row.cells.get("prediction", ""))) for row in table.rows} - {""}
    left = {canonical_label(known(row.cells.get("possible", ""))) for row in table.rows}
    named = (*class_names(left), *USUAL_ORDER, OTHER_FINDINGS, *true, *said)
    by_heading = {column_name(label): label for label in named}
    score_columns: dict[str, str] = {}
    for column in table.columns:
        ending = column.partition("_")[2] if column.startswith(SCORE_PREFIXES) else ""
        # In LungLens's own tables each is a class, even one that no study has or was given.
        own = ending if "format_version" in table.columns else None
        label = by_heading.get(column_name(canonical_label(ending)), own)
        if label and score_columns.setdefault(label, column) != column:
            raise DataError(
                f"{table.path}: {score_columns[label]} and {column} are for the same class."
            )
    if "prediction" not in table.columns and not score_columns:
        raise DataError(
            f"{table.path} needs a column named prediction, or one of probabilities for each "
            f"class, such as p_{true[-1] if true else 'covid'}."
        )
    # A name that nothing else knows, such as 2 among words, is a fault of its row and no class.
    names = {*score_columns, *said.intersection([*USUAL_ORDER, OTHER_FINDINGS, *true])}
    if names.intersection(NOT_COVID) and "covid" in {*names, *true}:
        names.add("covid")
    elif len(score_columns) < 2:
        # A tool that never answers `non-covid` has no such class: it is a partial label.
        finer = "covid" in true and names.union(true).difference(["covid", *NOT_COVID])
        names.update(set(true).difference(NOT_COVID if finer else ()))
    labels = class_names(names)
    if len(labels) < 2:
        raise DataError(f"{table.path} and its labels name fewer than two classes.")
    unscored = [label for label in labels if label not in score_columns]
    if score_columns and unscored and len(labels) > 2:
        raise DataError(f"{table.path} has probabilities, but no column p_{unscored[0]}.")
    return labels, score_columns


def _answer(
    table: Table, row: Row, labels: Sequence[str], score_columns: Mapping[str, str]
) -> Answer:
    cells = {name: known(row.cells.get(name, "")) for name in ANSWER_COLUMNS}
    status = next((each for each in get_args(Status) if each == cells["status"].lower()), None)
    choice = canonical_label(cells["prediction"]) or None
    possible = canonical_label(cells["possible"]).split("|") if cells["possible"] else []
    if cells["status"] and not status:
        cause = "the status is not decided, uncertain, refused or error"
        table.problems.add(row.number, cause, cells["status"])
    for name in filter(None, {choice, *possible}.difference(labels)):
        table.problems.add(row.number, f"the answer is none of {', '.join(labels)}", name)
    scores = _scores(table, row, labels, score_columns)
    if status in ("refused", "error") or not (choice or scores or status):
        return Answer(status or "error", reason=cells["reason"] or "The table gives no answer.")
    if scores and not choice and "prediction" not in table.columns:
        choice = labels[scores.index(max(scores))]
    if not possible:
        possible = [choice] if choice and status != "uncertain" else list(labels)
    return Answer(
        "decided" if len(possible) == 1 else "uncertain",
        choice,
        possible,
        scores,
        are_probabilities=abs(sum(scores or ()) - 1) <= SUM_TOLERANCE,
        reason=cells["reason"],
    )


def _scores(
    table: Table, row: Row, labels: Sequence[str], score_columns: Mapping[str, str]
) -> list[float] | None:
    cells = {label: known(row.cells[column]) for label, column in score_columns.items()}
    if not any(cells.values()):
        return None
    given = {}
    for label, cell in cells.items():
        try:
            given[label] = number(cell.rstrip("% ")) / (100 if cell.endswith("%") else 1)
        except ValueError:
            given[label] = -1
        if not 0 <= given[label] <= 1:
            cause = f"{score_columns[label]} is not a number from 0 to 1"
            table.problems.add(row.number, cause, cell or "no value")
    return [given.get(label, 1 - sum(given.values())) for label in labels]
