"""Tune a Lightning module, with pruning and with checkpoints from which a killed trial resumes."""

import argparse

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from somatize_jax import Partition, Pruner, Space, Study

space = Space().real("lr", 1e-4, 0.3, log=True).int("width", 8, 256, log=True)


class Classifier(lightning.LightningModule):
    def __init__(self, lr, width):
        super().__init__()
        self.save_hyperparameters()
        self.layers = nn.Sequential(nn.Linear(64, width), nn.ReLU(), nn.Linear(width, 10))

    def training_step(self, batch):
        return nn.functional.cross_entropy(self.layers(batch[0]), batch[1])

    def validation_step(self, batch):
        self.log("loss", self.training_step(batch))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), self.hparams.lr)


class Report(lightning.Callback):
    """Reports each epoch's loss. Lightning saves its checkpoint after other callbacks have run."""

    def __init__(self, trial):
        self.trial = trial

    def on_validation_end(self, trainer, module):
        if not trainer.sanity_checking:
            loss = trainer.callback_metrics["loss"]
            self.trial.report_metric("loss", loss, trainer.current_epoch)  # raises Pruned


def train(trial, loaders, epochs):
    lightning.seed_everything(trial.seed, verbose=False)
    checkpoint = trial.dir / "latest.ckpt"
    if checkpoint.exists():
        print(f"trial {trial.index} resumes")
    trainer = lightning.Trainer(
        max_epochs=epochs,
        devices=1,
        callbacks=[
            Report(trial),
            ModelCheckpoint(trial.dir, "latest", enable_version_counter=False),
        ],
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    resume = checkpoint if checkpoint.exists() else None
    trainer.fit(Classifier(**trial.params), *loaders, ckpt_path=resume)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--trials", type=int, default=30)
    parser.add_argument("--epochs", type=int, default=20)
    given = parser.parse_args(arguments)

    x, y = map(torch.tensor, load_digits(return_X_y=True))
    x = x.float() / 16
    fit, test = Partition.stratified(5, shuffle=0).folds(len(y), classes=y)[0]
    loaders = (
        DataLoader(TensorDataset(x[fit], y[fit]), batch_size=128, shuffle=True),
        DataLoader(TensorDataset(x[test], y[test]), batch_size=512),
    )
    study = Study(
        space,
        objectives={"loss": "min"},
        n_trials=given.trials,
        pruner=Pruner.median("min", warmup=1, startup=2),
        steps=given.epochs,
        store=given.folder,
    )
    study.optimize(lambda trial: train(trial, loaders, given.epochs))
    print(study)
    best = Classifier.load_from_checkpoint(study.best_trial.dir / "latest.ckpt", "cpu")
    print(f"held-out accuracy: {(best.layers(x[test]).argmax(1) == y[test]).float().mean():.3f}")


if __name__ == "__main__":
    main()
