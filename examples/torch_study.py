"""A torch search that survives being killed: run it again, or in several terminals at once."""

import argparse

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from somatize_jax import Partition, Pruner, Space, Study

space = Space().real("lr", 1e-4, 0.3, log=True).int("width", 8, 256, log=True)


def train(trial, loader, held_out, epochs):
    torch.manual_seed(trial.seed)
    width = trial.params["width"]
    model = nn.Sequential(nn.Linear(64, width), nn.ReLU(), nn.Linear(width, 10))
    adam = torch.optim.Adam(model.parameters(), trial.params["lr"])
    checkpoint, first = trial.dir / "checkpoint.pt", 0
    if checkpoint.exists():
        saved = torch.load(checkpoint)
        model.load_state_dict(saved["model"])
        adam.load_state_dict(saved["adam"])
        first = saved["epoch"] + 1
        print(f"trial {trial.index} resumes at epoch {first}")
    for epoch in range(first, epochs):
        for x, y in loader:
            adam.zero_grad()
            nn.functional.cross_entropy(model(x), y).backward()
            adam.step()
        # Report before saving. If a kill comes between the two, the epoch is run again and its
        # new report replaces this one.
        trial.report_metric(
            "loss", nn.functional.cross_entropy(model(held_out[0]), held_out[1]), epoch
        )
        draft = checkpoint.with_suffix(".draft")
        torch.save({"model": model.state_dict(), "adam": adam.state_dict(), "epoch": epoch}, draft)
        draft.replace(checkpoint)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--trials", type=int, default=30)
    parser.add_argument("--epochs", type=int, default=20)
    given = parser.parse_args()

    x, y = map(torch.tensor, load_digits(return_X_y=True))
    x = x.float() / 16
    fit, test = Partition.stratified(5, shuffle=0).folds(len(y), classes=y)[0]
    loader = DataLoader(TensorDataset(x[fit], y[fit]), batch_size=128, shuffle=True, num_workers=1)
    study = Study(
        space,
        objectives=[("loss", "minimize")],
        n_trials=given.trials,
        pruner=Pruner.median("min", warmup=2, startup=2),
        store=given.folder,
    )
    while trial := study.ask():
        with trial:
            train(trial, loader, (x[test], y[test]), given.epochs)
    print(study)


if __name__ == "__main__":
    main()
