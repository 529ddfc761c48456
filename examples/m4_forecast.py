"""Forecast M4 Weekly with a small network, on simulated ranks that each keep one share of the windows.

    python examples/m4_forecast.py Weekly-train.csv Weekly-test.csv

It shows the loading, and is no serious forecaster. It beats repeating the last value over the 6 steps that it is
trained and validated on, but not over the 13 steps of the test.
The files are in github.com/Mcompetitions/M4-methods, under Dataset.
"""

import argparse
import tempfile

import torch

import feedline as fl

INPUT, OUTPUT, STRIDE = 20, 6, 3


def forecast(model, x, steps):
    """The model sees the past relative to its last value, predicts the next change, and is fed its own output."""
    for _ in range(steps):
        last = x[..., -1:]
        x = torch.cat([x, last + model(x[..., -INPUT:] - last)], dim=-1)
    return x[..., -steps:]


@torch.no_grad()
def smape(model, windows):
    errors = []
    for batch in fl.Loader(windows, 1024, output="torch"):
        actual = fl.series.unscale(batch["y"], batch)
        predicted = fl.series.unscale(forecast(model, batch["x"], actual.shape[1]), batch)
        errors.append(200 * (predicted - actual).abs() / (predicted.abs() + actual.abs()))
    return torch.cat(errors).mean().item()


def train(parts, ranks, microbatch, epochs):
    torch.manual_seed(0)
    linear, relu = torch.nn.Linear, torch.nn.ReLU
    model = torch.nn.Sequential(linear(INPUT, 64), relu(), linear(64, 64), relu(), linear(64, 1))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.001)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs)
    order = fl.order.Partitioned(seed=0, microbatch=microbatch)
    loader = fl.Loader(parts.train, microbatch, order=order, rank="all", world_size=ranks, output="torch")
    for epoch in range(1, epochs + 1):
        total = 0.0
        for batch in loader:  # x is [ranks, microbatch, INPUT], so the mean loss is that of all ranks.
            loss = torch.nn.functional.l1_loss(forecast(model, batch["x"], OUTPUT), batch["y"])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.item()
        schedule.step()
        print(
            f"epoch {epoch}: training MAE {total / len(loader):.4f}, validation sMAPE {smape(model, parts.valid):.3f}"
        )
    print(f"{loader.stats.dropped} of {len(parts.train):,} training windows are in no share")
    return model


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("train")
    parser.add_argument("test")
    parser.add_argument("--ranks", type=int, default=32)
    parser.add_argument("--microbatch", type=int, default=4)
    parser.add_argument("--epochs", type=int, default=10)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        series = fl.write(fl.read(args.train, format="m4"), f"{folder}/m4.feed")
        parts = fl.series.splits(series, INPUT, OUTPUT, STRIDE, test=fl.read(args.test, format="m4"))
        valid, test = (smape(lambda x: 0, part) for part in (parts.valid, parts.test))
        print(f"repeating the last value: validation sMAPE {valid:.3f}, test sMAPE {test:.3f}")
        model = train(parts, args.ranks, args.microbatch, args.epochs)
        print(f"the network: test sMAPE {smape(model, parts.test):.3f}")


if __name__ == "__main__":
    main()
