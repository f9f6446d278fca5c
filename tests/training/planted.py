"""A data set with a planted lesion, and settings small enough to learn it in seconds."""

import csv

from tests import phantoms

SMALL = {
    "backbone": "vit_tiny_patch16_224",
    "backbone_options": {"depth": 2, "embed_dim": 48, "patch_size": 8},
    "pretrained": False,
    "size": 48,
    "accelerator": "cpu",
    "precision": "32-true",
    "epochs": 2,
    "batch_size": 16,
    "learning_rate": 2e-3,
    "patch_drop": 0,
    "maps": [],
}
PLACES = [(0.35, 0.3), (0.58, 0.28), (0.35, 0.7), (0.55, 0.76)]


def lesion_of(number):
    return PLACES[number // 2 % len(PLACES)] if number % 2 else None


def write_data(folder, count=120, first_seed=0, **columns):
    """Write X-rays, every other one with a lesion. A column is a function of the row's number."""
    rows = []
    for number in range(count):
        image = phantoms.xray((72, 64), seed=first_seed + number, lesion=lesion_of(number))
        phantoms.write_picture(folder / f"{number}.png", image)
        rows.append(
            {
                "path": f"{number}.png",
                "label": "Pneumonia" if number % 2 else "Normal",
                "findings": "Consolidation" if number % 2 else "No Finding",
                "patient": f"p{number}",
            }
            | {name: value(number) for name, value in columns.items()}
        )
    with (folder / "data.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return folder / "data.csv"
