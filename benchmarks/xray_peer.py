"""What a user would write in place of LungLens: python xray_peer.py timm|xrv|monai FILE_OR_FOLDER

The networks have random weights, which cost the same to run and spare the peer their loading.
"""

import sys
from pathlib import Path

import torch

BATCH = 16


def with_timm(files: list[Path]) -> None:
    import numpy as np
    import pydicom
    import timm
    from PIL import Image

    network = timm.create_model("densenet121", num_classes=3).eval()
    for file in files:
        dataset = pydicom.dcmread(file)
        pixels = dataset.pixel_array.astype(np.float32)
        pixels = (pixels - pixels.min()) / np.ptp(pixels)
        if dataset.PhotometricInterpretation == "MONOCHROME1":
            pixels = 1 - pixels
        small = torch.tensor(np.asarray(Image.fromarray(pixels).resize((224, 224))))
        print(file, network(small.expand(1, 3, -1, -1)).softmax(dim=1).tolist())


def with_xrv(files: list[Path]) -> None:
    import torchxrayvision as xrv

    network = xrv.models.DenseNet().eval()
    for file in files:
        image = xrv.utils.read_xray_dcm(file)[None]
        image = xrv.datasets.XRayResizer(224)(xrv.datasets.XRayCenterCrop()(image))
        print(file, network(torch.from_numpy(image)[None]).tolist())


def with_monai(files: list[Path]) -> None:
    from monai import data, transforms
    from monai.networks.nets import DenseNet121

    steps = transforms.Compose(
        [
            transforms.LoadImage(
                reader="PydicomReader", image_only=True, ensure_channel_first=True
            ),
            transforms.Resize((224, 224)),
            transforms.ScaleIntensity(),
        ]
    )
    network = DenseNet121(spatial_dims=2, in_channels=1, out_channels=3).eval()
    for batch in data.DataLoader(data.Dataset(files, steps), batch_size=BATCH, num_workers=2):
        print(network(batch.as_tensor()).softmax(dim=1).tolist())


if __name__ == "__main__":
    peer, source = sys.argv[1], Path(sys.argv[2])
    with torch.inference_mode():
        run = {"timm": with_timm, "xrv": with_xrv, "monai": with_monai}[peer]
        run(sorted(source.iterdir()) if source.is_dir() else [source])
