"""The parallel tasks that compute features, VAD decisions and augmented audio."""

import dataclasses
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import numpy as np
from tqdm import tqdm

from pyspk.data.audio import AudioError, AudioLoader, write_audio
from pyspk.data.parallel import Job
from pyspk.data.utterances import readable_waves, utterance_audio
from pyspk.features import stored
from pyspk.features.frontend import Frontend, energy_vad
from pyspk.features.options import vad_from_json
from pyspk.kaldi.tables import open_table
from pyspk.kaldi.text_tables import write_table
from pyspk.util.arrays import Array
from pyspk.util.files import stat_digest

if TYPE_CHECKING:
    from pyspk.features.augment_config import AugmentConfig

_FILES_PER_FOLDER = 1000


def augment_parameters(augment: "AugmentConfig", seed: int) -> dict[str, Any]:
    from pyspk.features.augment import sound_files

    return {"augment": augment.as_json(), "seed": seed, "sounds": stat_digest(sound_files(augment))}


def _copies(job: Job, loader: AudioLoader) -> Iterator[tuple[str, bool, Array]]:
    """Yield (id, is clean, samples) for every augmented copy of every readable utterance."""
    from pyspk.features.augment import Augmenter
    from pyspk.features.augment_config import AugmentConfig

    augmenter = Augmenter(AugmentConfig.parse(job.parameters["augment"], "augment"), loader.rate)
    for utterance, wave in readable_waves(job.data, loader, job.skipped):
        for copy, samples in augmenter.copies(utterance, wave, job.parameters["seed"]):
            yield copy.utterance(utterance), copy.number == 0, samples


def _computed(job: Job, frontend: Frontend, samples: Counter[str]) -> Iterator[tuple[str, Array, Array | None]]:
    """Yield (id, features, which frames are speech). A corrupted copy shares its clean one's VAD, as in Kaldi.

    `samples` is filled with the length of each utterance that is read as it stands.
    """
    loader = AudioLoader(frontend.audio_options().rate, frontend.channel, job.skipped.notes)
    if "augment" in job.parameters:
        without_vad = dataclasses.replace(frontend, vad=None)
        for key, is_clean, wave in _copies(job, loader):
            if is_clean:
                features, voiced = frontend.analyse([wave])
            else:
                features, _ = without_vad.analyse([wave])
            yield key, features, voiced
        return

    def counted(key: str, blocks: Iterator[Array]) -> Iterator[Array]:
        for block in blocks:
            samples[key] += len(block)
            yield block

    for key, blocks in utterance_audio(job.data, loader):
        try:
            yield key, *frontend.analyse(counted(key, blocks()))
        except AudioError as error:
            job.skipped.lose(key, str(error))


def features_task(job: Job) -> None:
    settings = job.parameters["frontend"]
    frontend, lengths = Frontend.from_json(settings), {}
    samples: Counter[str] = Counter()
    compress = job.parameters["compress"] and not frontend.audio_options().is_waveform
    with ExitStack() as stack:
        feats = stack.enter_context(open_table(job.table(), compress))
        vads = stack.enter_context(open_table(job.table(".vad"))) if frontend.vad else None
        computed = _computed(job, frontend, samples)
        for key, features, voiced in tqdm(computed, "features", unit=" utt", disable=None, leave=False):
            if not len(features):
                job.skipped.pass_over(key, "shorter than one frame")
                continue
            feats.write(key, features)
            lengths[key] = len(features)
            if vads and voiced is not None:
                vads.write(key, voiced.astype(np.float32))
    write_table(job.file(".len"), lengths)
    if job.parameters.get("durations"):
        rate = frontend.audio_options().rate
        write_table(job.file(".dur"), {key: round(samples[key] / rate, 7) for key in lengths})
    stored.note_settings(job.file(".ark"), settings["features"])
    if frontend.vad:
        stored.note_settings(job.file(".vad.ark"), settings["vad"])


def vad_task(job: Job) -> None:
    options = vad_from_json(job.parameters["vad"])
    assert options is not None
    with open_table(job.table()) as writer:
        for key in job.data.utterances():
            energy = stored.read_features(job.data, key)[:, :1].ravel()
            writer.write(key, energy_vad(energy, options).astype(np.float32))
    stored.note_settings(job.file(".ark"), job.parameters["vad"])


def augment_task(job: Job) -> None:
    loader = AudioLoader(job.parameters["rate"], job.parameters["channel"], job.skipped.notes)
    files = {}
    for number, (key, _, wave) in enumerate(_copies(job, loader)):
        name = f"{job.name}/{number // _FILES_PER_FOLDER}/{number}.wav"  # Ids need not be valid file names.
        write_audio(job.folder / name, wave, loader.rate)
        files[key] = job.final_folder / name
    write_table(job.file(".scp"), files)
