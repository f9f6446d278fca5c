"""What a user would write in place of LungLens: python xray_peer.py PEER FILE_OR_FOLDER

The networks have random weights, which cost the same to run and spare the peer their loading.
"""

import sys
import tempfile
from pathlib import Path

import torch

BATCH = 16


@torch.inference_mode()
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


@torch.inference_mode()
def with_xrv(files: list[Path]) -> None:
    import torchxrayvision as xrv

    network = xrv.models.DenseNet().eval()
    for file in files:
        image = xrv.utils.read_xray_dcm(file)[None]
        image = xrv.datasets.XRayResizer(224)(xrv.datasets.XRayCenterCrop()(image))
        print(file, network(torch.from_numpy(image)[None]).tolist())


def monai_parts(files: list[Path]) -> tuple[torch.nn.Module, torch.utils.data.DataLoader]:
    from monai import data, transforms
    from monai.networks.nets import DenseNet121

    reader = "PydicomReader" if files[0].suffix == ".dcm" else "PILReader"
    steps = transforms.Compose(
        [
            transforms.LoadImage(reader=reader, image_only=True, ensure_channel_first=True),
            transforms.Resize((224, 224)),
            transforms.ScaleIntensity(),
        ]
    )
    network = DenseNet121(spatial_dims=2, in_channels=1, out_channels=3).eval()
    return network, data.DataLoader(data.Dataset(files, steps), batch_size=BATCH, num_workers=2)


@torch.inference_mode()
def with_monai(files: list[Path]) -> None:
    network, batches = monai_parts(files)
    for batch in batches:
        print(network(batch.as_tensor()).softmax(dim=1).tolist())


def with_monai_grad_cam(files: list[Path]) -> None:
    from monai.visualize import GradCAM, blend_images
    from PIL import Image

    network, batches = monai_parts(files)
    network.features.requires_grad_(False)  # the map needs no gradient below its own layer
    network.features.norm5.requires_grad_(True)
    grad_cam = GradCAM(network, "class_layers.relu")
    with tempfile.TemporaryDirectory() as out:
        for number, image in enumerate(each for batch in batches for each in batch.as_tensor()):
            blend = blend_images(image, grad_cam(image[None])[0].detach(), cmap="inferno")
            Image.fromarray((blend.permute(2, 1, 0) * 255).byte().numpy()).save(
                f"{out}/{number}.png"
            )


if __name__ == "__main__":
    peer, source = globals()[f"with_{sys.argv[1]}"], Path(sys.argv[2])
    peer(sorted(source.iterdir()) if source.is_dir() else [source])
