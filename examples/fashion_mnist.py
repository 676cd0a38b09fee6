"""Teach `nano-vit` Fashion-MNIST, and score it on the 10,000 test images.

    sudo apt install dataset-fashion-mnist
    python examples/fashion_mnist.py FOLDER [options for `podwright train`]

The images and their labels are Zalando's (Xiao, Rasul and Vollgraf 2017; MIT licence).
"""

import gzip
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from podwright.engine.inference.generation import load_transformer
from podwright.engine.origin import class_names, open_model
from podwright.engine.tasks.pixels import pixels_for

DATASET = Path("/usr/share/datasets/fashion-mnist")
CLASSES = (
    *("t-shirt", "trouser", "pullover", "dress", "coat"),
    *("sandal", "shirt", "sneaker", "bag", "ankle boot"),
)
STEPS = 2000


def unpack(part: str, folder: Path) -> None:
    """From the IDX files, whose headers have 16 and 8 bytes, to a folder for each class."""
    images, labels = (
        np.frombuffer(gzip.decompress((DATASET / name).read_bytes()), np.uint8, offset=offset)
        for name, offset in (
            (f"{part}-images-idx3-ubyte.gz", 16),
            (f"{part}-labels-idx1-ubyte.gz", 8),
        )
    )
    for name in CLASSES:
        (folder / name).mkdir(parents=True, exist_ok=True)
    for number, (image, label) in enumerate(zip(images.reshape(-1, 28, 28), labels, strict=True)):
        Image.fromarray(image).save(folder / CLASSES[label] / f"{number:05}.png")


@torch.inference_mode()
def accuracy(run: Path, folder: Path) -> float:
    """What `podwright generate --image` would say of each file, a class at a time."""
    origin = open_model(run)
    model, pixels = load_transformer(origin.model, run).cpu(), pixels_for(origin.model, run)
    right = []
    for label, name in enumerate(class_names(origin)):
        images = np.stack([pixels.read(file) for file in (folder / name).iterdir()])
        right.append(model(torch.from_numpy(pixels.scaled(images))).argmax(-1) == label)
    return torch.cat(right).float().mean().item()


def main(folder: Path, options: list[str]) -> None:
    unpack("train", folder / "train")
    unpack("t10k", folder / "test")
    run = folder / "classifier"
    train = ["train", "nano-vit", "--data", folder / "train", "--steps", str(STEPS), "--out", run]
    subprocess.run([sys.executable, "-m", "podwright", *train, *options], check=True)
    print(f"\n{accuracy(run, folder / 'test'):.1%} of the test images are classified correctly.")


if __name__ == "__main__":
    if len(sys.argv) < 2 or not DATASET.exists():
        sys.exit(__doc__)
    main(Path(sys.argv[1]), sys.argv[2:])
