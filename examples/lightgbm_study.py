"""Tune LightGBM, with pruning and with checkpoints from which a killed trial resumes."""

import argparse

import lightgbm
from sklearn.datasets import load_breast_cancer

from somatize_jax import Partition, Pruner, Space, Study

space = (
    Space()
    .real("learning_rate", 1e-3, 1, log=True)
    .int("num_leaves", 2, 128, log=True)
    .int("max_depth", 1, 8)
    .int("min_data_in_leaf", 2, 100, log=True)
    .where("num_leaves <= 2 ** max_depth")
)
EVERY = 10  # rounds between reports


def train(trial, fit, held_out, rounds):
    checkpoint = trial.dir / "model.txt"
    saved = lightgbm.Booster(model_file=checkpoint) if checkpoint.exists() else None
    done = saved.current_iteration() if saved else 0
    if done:
        print(f"trial {trial.index} resumes at round {done}")

    def report_and_save(env):
        if (env.iteration + 1) % EVERY == 0:
            # Report before saving. If a kill comes between the two, these rounds are run again.
            trial.report_metric("loss", env.evaluation_result_list[0][2], env.iteration + 1)
            draft = checkpoint.with_suffix(".draft")
            env.model.save_model(draft)
            draft.replace(checkpoint)
            trial.note(trees=env.model.num_trees())

    if done < rounds:
        fixed = {"objective": "binary", "seed": trial.seed % 2**31, "verbosity": -1}
        lightgbm.train(
            trial.params | fixed,
            lightgbm.Dataset(*fit),
            rounds - done,
            valid_sets=[lightgbm.Dataset(*held_out)],
            init_model=saved,
            callbacks=[report_and_save],
        )


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--trials", type=int, default=40)
    parser.add_argument("--reports", type=int, default=10, help=f"each is {EVERY} rounds")
    given = parser.parse_args(arguments)

    x, y = load_breast_cancer(return_X_y=True)
    fit, test = Partition.stratified(4, shuffle=0).folds(len(y), classes=y)[0]
    study = Study(
        space,
        objectives={"loss": "min"},
        n_trials=given.trials,
        pruner=Pruner.median("min", warmup=1, startup=3),
        steps=given.reports,
        store=given.folder,
    )
    rounds = given.reports * EVERY
    study.optimize(lambda trial: train(trial, (x[fit], y[fit]), (x[test], y[test]), rounds))
    print(study)
    best = lightgbm.Booster(model_file=study.best_trial.dir / "model.txt")
    print(f"held-out accuracy: {((best.predict(x[test]) > 0.5) == y[test]).mean():.3f}")


if __name__ == "__main__":
    main()
