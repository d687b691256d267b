"""Quality measures in pyspk score and pyspk fuse."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import pyspk
from pyspk.scoring.logistic import fit_llr
from pyspk.util.arrays import unit_length
from tests.helpers import ROOT, data_dir, score_column, write

MEASURES = ["--quality", "duration", "--quality", "magnitude", "--quality", "cohort-mean"]
NORM = ["--norm", "asnorm", "--top", 5, "--cohort", "cohort.ark"]


class Part:
    """In `name`/: all pairs of 60 embeddings, of which the shorter ones are noisier."""

    def __init__(self, name, seed):
        rng = np.random.default_rng(seed)
        self.ids, self.frames = [f"{name}{n // 4:02d}-{n % 4}" for n in range(60)], rng.integers(20, 900, 60)
        noise = rng.normal(size=(60, 12)) * 14 / np.sqrt(self.frames)[:, None]
        self.vectors = rng.normal(size=(15, 12))[np.arange(60) // 4] + noise
        self.first, self.second = np.triu_indices(60, 1)
        self.is_target = self.first // 4 == self.second // 4
        rows = zip(self.first, self.second, self.is_target, strict=True)
        write(f"{name}/trials", "".join(f"{self.ids[a]} {self.ids[b]} {int(same)}\n" for a, b, same in rows))
        data_dir(name, utt2num_frames=dict(zip(self.ids, self.frames, strict=True)))
        pyspk.write_archive(f"{name}/x.ark", dict(zip(self.ids, self.vectors, strict=True)))
        self.files = [f"{name}/trials", f"{name}/x.ark", f"{name}/x.ark"]

    def measures(self, cohort):
        best = np.sort(unit_length(self.vectors) @ unit_length(cohort).T)[:, -5:]
        magnitudes = np.linalg.norm(self.vectors, axis=1)
        return {"duration": self.frames / 100, "magnitude": magnitudes, "cohort_mean": best.mean(axis=1)}

    def inputs(self, scores, *measures):
        pairs = [(values[self.first], values[self.second]) for values in measures]
        return np.column_stack([scores, *(extreme(*pair) for pair in pairs for extreme in (np.minimum, np.maximum))])


@pytest.fixture
def cohort():
    vectors = np.random.default_rng(9).normal(size=(30, 12))
    pyspk.write_archive("cohort.ark", {f"c{n}": vector for n, vector in enumerate(vectors)})
    return vectors


def fused(cli, *options):
    cli("fuse", "--train-trials", "dev/trials", "--train-scores", "dev/s", *options, "test/trials", "test/s", "fused")
    return score_column("fused")


def test_score_writes_the_measures_and_fuse_weighs_them(cli, cohort):
    parts, inputs = {"dev": Part("dev", 0), "test": Part("test", 1)}, {}
    for name, part in parts.items():
        cli("score", *NORM, *MEASURES, *part.files, f"{name}/s")
        cli("score", *NORM, *part.files, "plain")
        rows, measures = (
            list(csv.DictReader(Path(name, "s").read_text().splitlines(), delimiter=" ")),
            part.measures(cohort),
        )
        for measure, values in measures.items():
            for side, numbers in (("enroll", part.first), ("test", part.second)):
                assert [float(row[f"{side}_{measure}"]) for row in rows] == pytest.approx(values[numbers], abs=1e-5)
        assert cli("eval", part.files[0], f"{name}/s") == cli("eval", part.files[0], "plain")
        logs = np.log(measures["duration"]), np.log(measures["magnitude"])
        inputs[name] = part.inputs(score_column("plain"), *logs, measures["cohort_mean"])
    offset, *weights = fit_llr(inputs["dev"], parts["dev"].is_target)
    assert fused(cli, *MEASURES) == pytest.approx(offset + inputs["test"] @ weights, abs=1e-3)
    assert pyspk.cllr(fused(cli, *MEASURES), part.is_target) < pyspk.cllr(fused(cli), part.is_target)

    expected = fused(cli, *MEASURES[2:])
    for name in parts:  # As WeSpeaker writes them.
        rows = [line.split() for line in Path(name, "s").read_text().splitlines()[1:]]
        write(f"{name}/s", "".join(" ".join([*row[:3], "target", *row[5:]]) + "\n" for row in rows))
    assert fused(cli, *MEASURES[2:]) == pytest.approx(expected)


def test_a_table_as_a_measure_and_refusals(cli):
    dev, test = Part("dev", 0), Part("test", 1)
    cli("score", *dev.files, "dev/s")
    cli("score", *test.files, "test/s")
    offset, *weights = fit_llr(dev.inputs(score_column("dev/s"), dev.frames), dev.is_target)
    tables = ["--quality", "dev/utt2num_frames", "--quality", "test/utt2num_frames"]
    expected = offset + test.inputs(score_column("test/s"), test.frames) @ weights
    assert fused(cli, *tables) == pytest.approx(expected, abs=1e-4)
    command = ["fuse", "--train-trials", "dev/trials", "--train-scores", "dev/s", "test/trials", "test/s", "out"]
    cli.refuses(*command, *tables[:2], saying="no finite number in utt2num_frames")
    cli.refuses(*command, "--quality", "magnitude", saying="pyspk score --quality magnitude")
    cli.refuses(*command, "--quality", "durations", saying="--quality takes duration")
    cli.refuses("score", "--quality", "cohort-mean", *dev.files, "out", saying="--norm")


def test_score_applies_a_calibration_with_its_measures(cli):
    dev, model = Part("dev", 0), Path("model")
    model.mkdir()
    for name in ("model.json", "weights.safetensors"):
        shutil.copy(ROOT / "tests/formats/v1/model" / name, model)
    cli.refuses("score", "--llr", "--model", model, *dev.files, "llrs", saying="no calibration")
    shown = cli("calibrate", "--quality", "duration", model, *dev.files)
    cli("score", "--llr", "--model", model, *dev.files, "llrs")
    cli("score", "--model", model, *dev.files, "scores")
    with_duration = json.loads(cli("eval", "--json", "--llr", "dev/trials", "llrs"))["cllr"]
    assert f"Cllr is {with_duration:.3f}" in shown
    assert with_duration < json.loads(cli("eval", "--json", "--model", model, "dev/trials", "scores"))["cllr"]
