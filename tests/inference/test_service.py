"""A model inside someone else's long-lived program."""

import io
import json
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import soundfile
import threadpoolctl
import torch

import pyspk
from pyspk.features.spectral import FeatureExtractor
from pyspk.inference import loaded_model
from tests.helpers import ROOT, relative_error, speech_like, wav, write_m4a

SAMPLES = speech_like(2) / np.float32(32768)


def test_audio_in_memory(model, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", tempfile.mkdtemp(dir="."))
    loaded, path = pyspk.load(model), wav("a.wav", speech_like(2))
    just_written = io.BytesIO()
    soundfile.write(just_written, speech_like(2), 16000, format="FLAC")
    tensor = torch.tensor(SAMPLES, requires_grad=True)
    with subprocess.Popen(["cat", path], stdout=subprocess.PIPE) as stream:
        for audio in (path.read_bytes(), just_written, stream.stdout, SAMPLES.tolist(), tensor, tensor[None]):
            assert np.array_equal(loaded.embed(audio), loaded.embed(path))
    assert relative_error(loaded.embed(tensor.bfloat16()), loaded.embed(path)) < 0.05
    phone = write_m4a("a.m4a", SAMPLES)
    assert np.array_equal(loaded.embed(phone.read_bytes()), loaded.embed(phone))
    for audio, words in ((b"junk", "^the audio: "), (io.StringIO(), "'rb'"), (None, "NoneType"), ([], "no audio")):
        with pytest.raises(pyspk.UserError, match=words):
            loaded.embed(audio)
    assert not list(Path(tempfile.tempdir).iterdir())


def test_a_batch_never_gives_its_first_row(model):
    loaded, different = pyspk.load(model), np.stack([speech_like(seed=seed) for seed in range(100)])
    copies = np.stack([SAMPLES, SAMPLES / 2, SAMPLES / 3])
    for batch in (different, different[:2], copies, torch.tensor(copies)):
        with pytest.raises(pyspk.UserError, match=r"list\(audio\)"):
            loaded.embed(batch)
    embeddings = loaded.embed(list(different[:3]))
    assert all(relative_error(embeddings[row], loaded.embed(different[row])) < 1e-4 for row in range(3))


def test_features_take_one_blas_thread_and_the_program_keeps_its_own(model, monkeypatch):
    def blas_threads():
        return min(pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas")

    loaded, seen, compute = pyspk.load(model), set(), FeatureExtractor._compute
    monkeypatch.setattr(FeatureExtractor, "_compute", lambda *given: seen.add(blas_threads()) or compute(*given))
    with threadpoolctl.threadpool_limits(2, "blas"), ThreadPoolExecutor(4) as pool:
        loaded.embed(SAMPLES)
        assert (seen, blas_threads()) == ({1}, 2)
        list(pool.map(loaded.embed, [SAMPLES] * 12))
        assert blas_threads() == 2


def test_threads_share_a_model(model):
    loaded, waves = pyspk.load(model), [speech_like(1 + seed / 10, seed=seed) for seed in range(12)]

    def score(wave):
        return loaded.verify(SAMPLES, wave).score

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(score, waves)) == list(map(score, waves))


def test_loading_leaves_torch_as_it_was(experiment):
    def state():
        cudnn = torch.backends.cudnn
        flags = cudnn.benchmark, cudnn.deterministic, cudnn.allow_tf32
        return torch.get_rng_state().tolist(), flags, torch.get_num_threads(), torch.is_grad_enabled()

    model = shutil.copytree(experiment / "relation", "relation", ignore=shutil.ignore_patterns(".graphs"))
    choice = json.loads(Path(model, "system.json").read_text())
    Path(model, "system.json").write_text(json.dumps(choice | {"backend": "relation", "norm": None}))
    before = state()
    pyspk.load(model).verify(SAMPLES, SAMPLES[::-1])
    assert state() == before


SERVICE = """
import os, signal, sys, numpy as np, psutil, pyspk
model, (samples, _) = pyspk.load(sys.argv[1]), pyspk.read_audio("a.wav")
first = model.verify(samples, "a.wav").score
if os.fork() == 0:
    signal.alarm(20)
    sys.exit(model.verify(samples, "a.wav").score != first)
print(os.wait()[1])
for lengths in np.random.default_rng(0).integers(8000, len(samples), (2, 150)):
    for length in lengths:
        model.embed(samples[:length])
    print(psutil.Process().memory_info().rss >> 20)
"""


def test_a_service_may_fork_and_its_memory_does_not_creep(model):
    wav("a.wav", speech_like(6))
    environment = os.environ | {"OMP_NUM_THREADS": "2", "PYTHONPATH": str(ROOT)}
    printed = subprocess.check_output([sys.executable, "-c", SERVICE, model], env=environment, text=True)
    child_status, warm_megabytes, final_megabytes = map(int, printed.split())
    assert child_status == 0 and final_megabytes - warm_megabytes < 5


def test_a_loaded_model_outlives_its_directory_and_sees_who_is_forgotten(cli, model):
    loaded = pyspk.load(model)
    shutil.rmtree(model)
    for seed, name in enumerate("ab"):
        loaded.enroll("people", name, pyspk.Embedding(loaded.embed(speech_like(seed=seed))), force=True)
    assert len(loaded.identify("people", SAMPLES).candidates) == 2
    cli("forget", "people", "a")
    assert [name for name, _ in loaded.identify("people", SAMPLES).candidates] == ["b"]


@pytest.mark.parametrize("name", ["mean.vec", "transform.mat", "plda", "cohort.mat", "system.json"])
def test_a_model_that_lacks_a_part_is_refused(model, name):
    (model / name).unlink()
    with pytest.raises(pyspk.UserError, match=f"lacks {name}"):
        pyspk.load(model)


def test_a_part_of_another_model_is_refused(cli, model):
    pyspk.write_archive("x.ark", {"a": np.ones(32)})
    cli("compute-mean", "x.ark", model / "mean.vec")
    with pytest.raises(pyspk.UserError, match="mean.vec is not the file"):
        pyspk.load(model)
    cli.refuses("score", "--model", model, "echo a a |", "x.ark", "x.ark", "-", saying="mean.vec is not the file")


def test_a_model_that_is_replaced_while_it_loads_is_refused(model, monkeypatch):
    monkeypatch.setattr(loaded_model, "model_identity", lambda directory: os.utime(directory / "plda", (1, 1)))
    with pytest.raises(pyspk.UserError, match="replaced"):
        pyspk.load(model)
