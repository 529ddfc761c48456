"""Train a small model on simulated ranks, with CD-GraB and with reshuffling, and plot both over several seeds.

python examples/cd_grab.py [--seeds 5] [--epochs 15] [--plot cd_grab.png]
"""

import argparse
import tempfile

import numpy as np
import torch
from matplotlib.figure import Figure
from torch.nn.functional import cross_entropy

import feedline as fl

RANKS, BATCH_SIZE, ROWS, FEATURES, CLASSES = 4, 4, 2048, 16, 4
ORDERS = {"reshuffling": fl.order.Partitioned, "CD-GraB": fl.order.CDGraB}


def make_data(folder):
    """A training and a test set whose labels follow a noisy linear rule."""
    random = np.random.default_rng(0)
    x = random.normal(size=(2 * ROWS, FEATURES)).astype(np.float32)
    scores = x @ random.normal(0, 0.5, (FEATURES, CLASSES)) + random.gumbel(size=(2 * ROWS, CLASSES))
    return fl.write({"x": x, "label": scores.argmax(1)}, f"{folder}/data.feed").split(0.5, 0.5)


def losses_by_epoch(train, test, order, epochs):
    torch.manual_seed(order.seed)
    model = torch.nn.Linear(FEATURES, CLASSES)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.2)
    loader = fl.Loader(train, BATCH_SIZE, order=order, rank="all", world_size=RANKS, output="torch")
    whole_sets = [dataset[:].to("cpu") for dataset in (train, test)]
    for _ in range(epochs):
        for batch in loader:
            x, label = batch["x"].flatten(0, 1), batch["label"].flatten()
            gradients = fl.per_example_gradients(model, cross_entropy, x, label, set_grad=True)
            optimizer.step()
            if order.learns:
                order.observe(gradients.view(RANKS, BATCH_SIZE, -1))
        yield [cross_entropy(model(rows["x"]), rows["label"]).item() for rows in whole_sets]


def plot(results, path):
    figure = Figure((9, 3.5), layout="constrained")
    for part, (axes, title) in enumerate(zip(figure.subplots(1, 2), ("training loss", "test loss"))):
        for name, losses in results.items():
            runs, epochs = losses[..., part], np.arange(1, losses.shape[1] + 1)
            axes.plot(epochs, runs.mean(0), label=name)
            axes.fill_between(epochs, runs.min(0), runs.max(0), alpha=0.2)
        axes.set(xlabel="epoch", title=f"{title}: mean and range of {len(runs)} seeds")
        axes.legend()
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--epochs", type=int, default=15)
    parser.add_argument("--plot", default="cd_grab.png")
    args = parser.parse_args()
    torch.set_num_threads(1)
    results = {}
    with tempfile.TemporaryDirectory() as folder:
        train, test = make_data(folder)
        for name, kind in ORDERS.items():
            runs = [list(losses_by_epoch(train, test, kind(seed), args.epochs)) for seed in range(args.seeds)]
            results[name] = np.array(runs)
            (train_loss, test_loss), spread = results[name][:, -1].mean(0), results[name][:, -1].std(0)
            print(
                f"{name}: training loss {train_loss:.4f} ± {spread[0]:.4f}, test {test_loss:.4f} ± {spread[1]:.4f}"
            )
    plot(results, args.plot)
    print(f"wrote {args.plot}")


if __name__ == "__main__":
    main()
