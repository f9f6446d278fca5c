"""Each stage's examples, with one split that holds across all stages."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from lunglens.audit.leaks import leaking_pairs, leaking_patients
from lunglens.datasets import (
    Example,
    Split,
    canonical_label,
    findings_matrix,
    join_datasets,
    load_boxes,
    load_dataset,
    with_folds,
    with_splits,
)
from lunglens.errors import DataError
from lunglens.study import Box
from lunglens.training.recipe import DataPart, Recipe, Stage

HELD_OUT_ORDER = ("train", "val", "calibration", "test")

Pairs = Sequence[tuple[int, int]]


@dataclass
class TrainingSet:
    """The examples of all stages in one list; the other lists run beside it."""

    examples: list[Example] = field(default_factory=list)
    stages: list[str] = field(default_factory=list)
    parts: list[DataPart] = field(default_factory=list)
    boxes: dict[Path, list[Box]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def indices(self, stage: str | None = None, *splits: Split) -> list[int]:
        """Return the positions of a stage's examples, or of all stages', in the given splits."""
        return [
            index
            for index, example in enumerate(self.examples)
            if stage in (None, self.stages[index]) and (not splits or example.split in splits)
        ]

    def at(self, indices: Iterable[int]) -> list[Example]:
        return [self.examples[index] for index in indices]

    @property
    def target(self) -> str:
        return self.stages[-1]


def gather(recipe: Recipe, data: Path) -> TrainingSet:
    """Load what each stage names, with its filters applied."""
    load = cache(load_dataset)
    folder = data.parent if data.is_file() else data
    gathered, datasets = TrainingSet(), []
    for name, stage in recipe.active_stages.items():
        for part in stage.data:
            dataset = load(folder / part.path if part.path else data, kind=recipe.kind)
            examples = _selected(dataset.examples, part)
            if not examples:
                raise DataError(f"{dataset.path} holds nothing that the stage '{name}' asks for.")
            datasets.append(replace(dataset, examples=examples))
            gathered.stages += [name] * len(examples)
            gathered.parts += [part] * len(examples)
            gathered.notes += [note for note in dataset.notes if note not in gathered.notes]
            if part.boxes:
                gathered.boxes |= load_boxes(folder / part.boxes)
    gathered.examples = join_datasets(datasets).examples
    return gathered


def _selected(examples: list[Example], part: DataPart) -> list[Example]:
    if part.sources:
        sources = {source.lower() for source in part.sources}
        examples = [e for e in examples if (e.source or "").lower() in sources]
    if part.labels:
        labels = set(map(canonical_label, part.labels))
        examples = [e for e in examples if e.label in labels]
    if part.without_findings:
        found = findings_matrix(examples, part.without_findings)
        examples = [e for e, row in zip(examples, found, strict=True) if not (abs(row) == 1).any()]
    if names := {canonical_label(old): canonical_label(new) for old, new in part.relabel.items()}:
        examples = [
            replace(e, label=names.get(e.label or "", names.get("*", e.label))) for e in examples
        ]
    return examples


def assign_splits(data: TrainingSet, recipe: Recipe, copies: Pairs) -> None:
    """Split the last stage's examples; in earlier stages a patient takes the same side.

    `copies` pairs up images that are the same, which a split that is made here keeps together.
    """
    first = data.stages.index(data.target)
    own = [(a - first, b - first) for a, b in copies if min(a, b) >= first]
    given = data.examples[first:]
    target = _split_target(given, recipe.target, recipe, own)
    target = [
        replace(e, split="calibration") if part.use == "calibration" and e.split != "test" else e
        for e, part in zip(target, data.parts[first:], strict=True)
    ]
    moved = {new.patient: new.split for old, new in zip(given, target, strict=True) if old != new}
    earlier = [replace(e, split=moved.get(e.patient, e.split)) for e in data.examples[:first]]
    if earlier:
        joined = with_splits([*earlier, *target], seed=recipe.seed, together=copies)
        earlier = joined[:first]
        target = target if recipe.folds else joined[first:]
    data.examples = [*earlier, *target]


def _split_target(
    examples: list[Example], stage: Stage, recipe: Recipe, copies: Pairs
) -> list[Example]:
    seed = recipe.seed
    if recipe.folds:
        return _split_by_fold(examples, recipe, copies)
    examples = with_splits(examples, seed=seed, together=copies)
    if stage.resplit:
        shares: dict[Split, float] = {"train": 1 - stage.resplit, "val": stage.resplit}
        examples = _dealt_again(examples, shares, seed, copies)
    if recipe.selects_on_validation and all(e.split != "calibration" for e in examples):
        # Calibration needs patients that did not help to choose the checkpoint.
        examples = _dealt_again(examples, {"val": 0.5, "calibration": 0.5}, seed, copies)
    return examples


def _dealt_again(
    examples: list[Example], shares: dict[Split, float], seed: int, copies: Pairs
) -> list[Example]:
    """Pool the splits that `shares` names, and deal their patients out afresh."""
    pooled = [replace(e, split=None, fold=None) if e.split in shares else e for e in examples]
    dealt = with_splits(pooled, seed=seed, shares=shares, together=copies)
    return [replace(old, split=new.split) for old, new in zip(examples, dealt, strict=True)]


def _split_by_fold(examples: list[Example], recipe: Recipe, copies: Pairs) -> list[Example]:
    """Hold out `recipe.fold` as `test` and, if a checkpoint is to be chosen, the next as `val`."""
    assert recipe.folds
    folded = with_folds(examples, recipe.folds, seed=recipe.seed, together=copies)
    held: dict[int | None, Split] = {recipe.fold: "test"}
    if recipe.target.selects_on_validation:
        held[0 if recipe.fold is None else (recipe.fold + 1) % recipe.folds] = "val"
    left_out = {e.patient for e in of_source(folded, recipe.without)} if recipe.without else ()
    return [
        replace(e, split="test" if e.patient in left_out else held.get(e.fold, "train"))
        for e in folded
    ]


def of_source(examples: Sequence[Example], source: str) -> list[Example]:
    """Return the examples of one source. Raises DataError if there is none, or no other."""
    own = [example for example in examples if (example.source or "").lower() == source.lower()]
    if len(own) in (0, len(examples)):
        named = ", ".join(sorted({example.source for example in examples if example.source}))
        raise DataError(f"the source {source} cannot be left out. The data has: {named or 'none'}.")
    return own


def drop_leaks(data: TrainingSet, copies: Pairs) -> None:
    """Keep a patient or image that is on several sides only on the most held-out of them."""
    examples = data.examples
    rank = [HELD_OUT_ORDER.index(example.split) for example in examples]
    groups = [*leaking_patients(examples, "split"), *leaking_pairs(examples, copies)]
    dropped = {i for group in groups for i in group if rank[i] < max(rank[j] for j in group)}
    data.examples = [replace(e, split=None) if i in dropped else e for i, e in enumerate(examples)]
    data.notes.append(f"Left out {len(dropped):,} studies whose patient or image is held out too.")


def without_test_split(data: TrainingSet) -> TrainingSet:
    """Return the set without its given test split, which cross-validation must not learn from."""
    kept = [index for index, example in enumerate(data.examples) if example.split != "test"]
    return replace(
        data,
        examples=data.at(kept),
        stages=[data.stages[index] for index in kept],
        parts=[data.parts[index] for index in kept],
    )
