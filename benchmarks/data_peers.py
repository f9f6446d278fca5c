"""What a user would write to group, evaluate or audit: python data_peers.py PEER FILE_OR_FOLDER"""

import csv
import json
import sys
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

DRAWS = 1000  # as LungLens makes
SAME_WITHIN_BITS = 4


def with_pydicom(folder: Path) -> None:
    """Sort slices into series, checking nothing."""
    import pydicom

    series = defaultdict(list)
    for file in folder.iterdir():
        header = pydicom.dcmread(file, stop_before_pixels=True)
        series[header.SeriesInstanceUID].append((-header.ImagePositionPatient[2], file.name))
    print(json.dumps({uid: sorted(slices) for uid, slices in series.items()}))


def with_scikit_learn(predictions: Path) -> None:
    """Give accuracy, each class's metrics and its AUROC, with a bootstrap of patients."""
    import numpy as np
    import pandas as pd
    from sklearn import metrics

    table = pd.read_csv(predictions)
    probabilities = table.filter(like="p_")
    truth = probabilities.columns.get_indexer("p_" + table.label)
    probabilities, (patient, names) = probabilities.to_numpy(), pd.factorize(table.patient)
    choice, random = probabilities.argmax(axis=1), np.random.default_rng(0)

    def measured(weights: np.ndarray) -> list[float]:
        each = metrics.precision_recall_fscore_support(truth, choice, sample_weight=weights)[:3]
        areas = (
            metrics.roc_auc_score(truth == label, column, sample_weight=weights)
            for label, column in enumerate(probabilities.T)
        )
        accuracy = metrics.accuracy_score(truth, choice, sample_weight=weights)
        return [accuracy, *np.ravel(each), *areas]

    drawn = (random.integers(len(names), size=len(names)) for _ in range(DRAWS))
    draws = [measured(np.bincount(each, minlength=len(names))[patient]) for each in drawn]
    print(measured(np.ones(len(table))), np.quantile(draws, [0.025, 0.975], axis=0))


def with_imagehash(manifest: Path) -> None:
    """List the pairs of pictures with nearly the same perceptual hash."""
    import numpy as np

    with manifest.open(encoding="utf-8-sig") as file:
        names = [row["path"] for row in csv.DictReader(file)]
    with ProcessPoolExecutor() as pool:
        files = (manifest.parent / name for name in names)
        hashes = np.fromiter(pool.map(_hash, files, chunksize=100), np.uint64)
    pairs = [
        (names[first], names[second])
        for first, own in enumerate(hashes)
        for second in np.flatnonzero(np.bitwise_count(hashes[:first] ^ own) <= SAME_WITHIN_BITS)
    ]
    print(json.dumps(pairs))


def _hash(file: Path) -> int:
    import imagehash
    from PIL import Image

    with Image.open(file) as picture:
        return int(str(imagehash.phash(picture)), 16)


if __name__ == "__main__":
    globals()[f"with_{sys.argv[1]}"](Path(sys.argv[2]))
