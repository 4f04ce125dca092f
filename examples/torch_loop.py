"""A plain torch loop that asks where to look, how to cut the data and when to give up."""

import argparse

import torch
from sklearn.datasets import load_digits
from torch import nn

from somatize_jax import Partition, Pruner, Sampler, Space

space = Space().real("lr", 1e-4, 0.3, log=True).int("width", 8, 256, log=True)
sampler = Sampler.sobol(seed=0)
pruner = Pruner.median("min", warmup=1, startup=3)


def epochs(x, y, train, test, lr, width):
    """Train one model, yielding its held-out loss after each epoch."""
    model = nn.Sequential(nn.Linear(64, width), nn.ReLU(), nn.Linear(width, 10))
    adam = torch.optim.Adam(model.parameters(), lr)
    while True:
        for rows in torch.as_tensor(train)[torch.randperm(len(train))].split(128):
            adam.zero_grad()
            nn.functional.cross_entropy(model(x[rows]), y[rows]).backward()
            adam.step()
        yield nn.functional.cross_entropy(model(x[test]), y[test]).item()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=40)
    parser.add_argument("--epochs", type=int, default=20)
    size = parser.parse_args()

    x, y = map(torch.tensor, load_digits(return_X_y=True))
    x = x.float() / 16
    folds = Partition.stratified(3, shuffle=0).folds(len(y), classes=y)
    completed = {}
    for trial in range(size.trials):
        torch.manual_seed(trial)
        point = sampler.ask(space, trial)
        models = [epochs(x, y, train, test, **point) for train, test in folds]
        curve = []
        for _ in range(size.epochs):
            curve.append(sum(map(next, models)) / len(models))
            if why := pruner.verdict(curve, completed.values()):
                print(f"{point}: {why}")
                break
        else:
            print(f"{point}: {curve[-1]:.4f}")
            completed[point] = curve
    print("best:", min(completed, key=lambda point: completed[point][-1]))


if __name__ == "__main__":
    main()
