"""Time to a plain PyTorch loop's validation F1, with the same network, data and optimiser."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import pandas as pd
import timm
import torch
from PIL import Image
from sklearn.metrics import f1_score
from torch.utils.data import DataLoader, Dataset
from torchvision.transforms import v2

from benchmarks.harness import SHARED, Cost, Row, measure
from lunglens.datasets import Example, load_dataset, write_manifest
from lunglens.training.recipe import Recipe
from lunglens.training.run import fit

BACKBONE = "vit_tiny_patch16_224.augreg_in21k_ft_in1k"
FULL_SIDE = 1024  # the size at which RSNA publishes them
BATCH, RATE, DEGREES = 32, 1e-4, 10


class Files(Dataset):
    def __init__(self, examples: list[Example], *changes: v2.Transform) -> None:
        self.examples = examples
        floats = v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.5], [0.5])
        self.steps = v2.Compose([v2.Resize((224, 224)), *changes, *floats])

    def __len__(self) -> int:
        return len(self.examples)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        example = self.examples[index]
        return self.steps(Image.open(example.path).convert("RGB")), int(example.label != "normal")


def plain_loop(examples: list[Example], epochs: int) -> float:
    """Train as most scripts do, and return the last validation macro F1."""
    torch.manual_seed(0)
    train, val = ([e for e in examples if e.split == split] for split in ("train", "val"))
    changes = v2.RandomHorizontalFlip(), v2.RandomApply([v2.RandomRotation(DEGREES)])
    batches = DataLoader(Files(train, *changes), BATCH, shuffle=True, num_workers=2)
    network = timm.create_model(BACKBONE, pretrained=True, num_classes=2)
    optimiser = torch.optim.Adam(network.parameters(), RATE)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, epochs * len(batches))
    for _ in range(epochs):
        network.train()
        for images, labels in batches:
            torch.nn.functional.cross_entropy(network(images), labels).backward()
            optimiser.step()
            optimiser.zero_grad()
            schedule.step()
        network.eval()
        with torch.no_grad():
            pairs = [
                (y, network(x).argmax(1)) for x, y in DataLoader(Files(val), BATCH, num_workers=2)
            ]
    return f1_score(*(torch.cat(side) for side in zip(*pairs, strict=True)), average="macro")


def full_size(folder: Path, every: int) -> list[Example]:
    """Write RSNA's training and validation images at their published size."""
    rsna = [e for e in load_dataset(SHARED / "xray/screening.csv").examples if e.source == "rsna"]
    chosen = [e for e in rsna if e.split == "train"][:: 2 * every]
    chosen += [e for e in rsna if e.split == "val"][::every]
    for example in chosen:
        Image.open(example.path).resize((FULL_SIDE, FULL_SIDE)).save(folder / example.path.name)
    return [replace(example, path=folder / example.path.name) for example in chosen]


def trained(folder: Path, name: str, **settings: float) -> pd.DataFrame:
    """Return each validation of a run, with the seconds from its start, decoding included."""
    stage = {"batch_size": BATCH, "learning_rate": RATE, "balance": "none", "keep": "last"}
    recipe = Recipe.model_validate(
        {
            "architecture": {"backbone": BACKBONE, "dropout": 0},
            "augmentation": {"flip": True, "rotation_degrees": DEGREES},
            "stages": {"target": stage | settings},
        }
    )
    whole = measure(lambda: fit(recipe, folder / "data.csv", folder / name)).seconds
    history = pd.read_csv(folder / name / "history.csv")
    return history.assign(seconds=history.seconds + whole - history.seconds.iloc[-1])


def run(quick: bool) -> Iterator[Row]:
    epochs = 1 if quick else 3
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        examples = full_size(folder, 20 if quick else 1)
        write_manifest(examples, folder / "data.csv")
        plain = measure(lambda: plain_loop(examples, epochs))
        same = trained(folder, "same", epochs=epochs).iloc[-1]
        longer = trained(folder, "longer", epochs=2 * epochs, patch_drop=0.5)
    against = {"peer": "plain PyTorch loop", "theirs": plain}
    yield Row(
        work=f"ViT-Tiny, {epochs} epochs, the same settings",
        ours=Cost(same.seconds),
        note=f"macro F1 {same.val_macro_f1:.3f}, the loop's {plain.output:.3f}",
        **against,
    )
    reached = longer[longer.val_macro_f1 >= plain.output]
    stop = reached.iloc[0] if len(reached) else longer.iloc[-1]
    yield Row(
        work=f"To the loop's F1, with half the patches and up to {2 * epochs} epochs",
        ours=Cost(stop.seconds),
        goal="2x",
        note=f"{'' if len(reached) else 'NOT reached: '}{stop.val_macro_f1:.3f} "
        f"after epoch {stop.epoch:.0f}",
        **(against if len(reached) else {}),
    )
