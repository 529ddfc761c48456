"""Train on CIFAR-10 with simulated ranks, each of which keeps a fixed share and takes a microbatch a step.

python cifar10.py [cifar-10-batches-bin]
"""

import sys
import tempfile

import numpy as np
import torch
from torch import nn

import feedline as fl

RANKS, MICROBATCH, EPOCHS = 4, 8, 3
MEAN, STD = (0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.2010)


def made_up(count):
    """Noise, in a colour for each class."""
    random = np.random.default_rng(count)
    labels, colours = (
        random.integers(10, size=count),
        np.random.default_rng(0).integers(0, 200, (10, 3, 1, 1)),
    )
    return {
        "image": (colours[labels] + random.integers(56, size=(count, 3, 32, 32))).astype(np.uint8),
        "label": labels,
    }


with tempfile.TemporaryDirectory() as folder:
    sources = [made_up(1003), made_up(200)]
    if sys.argv[1:]:
        sources = [fl.read(f"{sys.argv[1]}/{name}*", "cifar10") for name in ("data_batch", "test_batch")]
    train, test = (fl.write(source, f"{folder}/{name}") for source, name in zip(sources, ("train", "test")))

    normalize = fl.image.normalize("image", MEAN, STD)
    train = train.map(fl.image.random_crop("image", 32, padding=4)).map(fl.image.random_flip("image"))
    order = fl.order.Partitioned(seed=0, microbatch=MICROBATCH)
    # Under torchrun, leave out `rank` and `world_size`: each process then gets its own share.
    loader = fl.Loader(
        train.map(normalize), MICROBATCH, order=order, rank="all", world_size=RANKS, output="torch"
    )
    share = len(loader) * MICROBATCH
    print(f"{RANKS} shares of {share} images; {len(train) - RANKS * share} left over")

    torch.manual_seed(0)
    torch.set_num_threads(1)  # More only slow a model this small.
    model = nn.Sequential(
        *(nn.Conv2d(3, 6, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(400, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 10)),
    )
    optimizer = torch.optim.Adam(model.parameters(), lr=0.002)
    for epoch in range(EPOCHS):
        for batch in loader:  # Images are [RANKS, MICROBATCH, 3, 32, 32].
            optimizer.zero_grad()
            for images, labels in zip(batch["image"], batch["label"]):
                (nn.functional.cross_entropy(model(images), labels) / RANKS).backward()
            optimizer.step()
        with torch.no_grad():
            batches = fl.Loader(test.map(normalize), batch_size=64, output="torch")
            right = sum(int((model(batch["image"]).argmax(1) == batch["label"]).sum()) for batch in batches)
        print(f"epoch {epoch + 1}: test accuracy {right / len(test):.1%}")
