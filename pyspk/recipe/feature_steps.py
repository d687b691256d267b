"""The steps that add features, VAD decisions or augmented audio to a data directory."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from tqdm import tqdm

from pyspk.data.audio import AudioError, AudioLoader, join_blocks, write_audio
from pyspk.data.datadir import DataDir
from pyspk.data.entries import check_programs
from pyspk.data.skipped import Skipped
from pyspk.data.utterances import utterance_audio
from pyspk.features import stored
from pyspk.features.frontend import Frontend, energy_vad
from pyspk.features.options import VadOptions, vad_from_json, vad_to_json
from pyspk.kaldi.tables import ark_and_scp, open_table
from pyspk.kaldi.text_tables import Table, read_table, write_table
from pyspk.recipe.jobs import JobOptions, Jobs
from pyspk.util.arrays import Array
from pyspk.util.errors import UserError
from pyspk.util.files import stat_digest

if TYPE_CHECKING:
    from pyspk.features.augment_config import AugmentConfig

log = logging.getLogger(__name__)


def _suffixed(stem: Path, suffix: str) -> Path:
    return stem.with_name(stem.name + suffix)


def _augment_parameters(augment: "AugmentConfig", seed: int) -> dict[str, Any]:
    from pyspk.features.augment import sound_files

    return {"augment": augment.as_json(), "seed": seed, "sounds": stat_digest(sound_files(augment))}


def _waves(
    parameters: dict[str, Any], data: DataDir, loader: AudioLoader, skipped: Skipped
) -> Iterator[tuple[str, bool, Array]]:
    """Yield (id, is clean, samples) for every augmented copy of every readable utterance."""
    from pyspk.features.augment import Augmenter
    from pyspk.features.augment_config import AugmentConfig

    augmenter = Augmenter(AugmentConfig.parse(parameters["augment"], "augment"), loader.rate)
    for utterance, blocks in utterance_audio(data, loader):
        try:
            wave = join_blocks(blocks())
        except AudioError as error:
            skipped.lose(utterance, str(error))
            continue
        for copy, samples in augmenter.copies(utterance, wave, parameters["seed"]):
            yield copy.utterance(utterance), copy.number == 0, samples


def _computed(
    parameters: dict[str, Any], data: DataDir, frontend: Frontend, skipped: Skipped
) -> Iterator[tuple[str, Array, Array]]:
    """Yield (id, features, energy for VAD). A corrupted copy takes its clean one's energy, as in Kaldi's recipe."""
    from pyspk.features.spectral import extractor_for

    extract = extractor_for(frontend.audio_options())
    loader = AudioLoader(frontend.audio_options().rate, frontend.channel, skipped.notes)
    if "augment" in parameters:
        for key, is_clean, wave in _waves(parameters, data, loader, skipped):
            features, energy = extract([wave])
            if is_clean:
                clean_energy = energy
            yield key, features, clean_energy
        return
    for key, blocks in utterance_audio(data, loader):
        try:
            yield key, *extract(blocks())
        except AudioError as error:
            skipped.lose(key, str(error))


def features_task(parameters: dict[str, Any], data: DataDir, stem: Path, skipped: Skipped) -> list[Path]:
    frontend, lengths = Frontend.from_json(parameters["frontend"]), {}
    with ExitStack() as stack:
        feats = stack.enter_context(open_table(ark_and_scp(stem), parameters["compress"]))
        vads = stack.enter_context(open_table(ark_and_scp(_suffixed(stem, ".vad")))) if frontend.vad else None
        computed = _computed(parameters, data, frontend, skipped)
        for key, features, energy in tqdm(computed, "features", unit=" utt", disable=None, leave=False):
            if not len(features):
                skipped.pass_over(key, "shorter than one frame")
                continue
            feats.write(key, features)
            lengths[key] = len(features)
            if vads and frontend.vad:
                vads.write(key, energy_vad(energy, frontend.vad).astype(np.float32))
    write_table(_suffixed(stem, ".len"), lengths)
    stored.note_settings(_suffixed(stem, ".ark"), parameters["frontend"]["features"])
    if frontend.vad:
        stored.note_settings(_suffixed(stem, ".vad.ark"), parameters["frontend"]["vad"])
    suffixes = (".ark", ".scp", ".len", *((".vad.ark", ".vad.scp") if frontend.vad else ()))
    return [_suffixed(stem, suffix) for suffix in suffixes]


def vad_task(parameters: dict[str, Any], data: DataDir, stem: Path, skipped: Skipped) -> list[Path]:
    options = vad_from_json(parameters["vad"])
    assert options is not None
    with open_table(ark_and_scp(stem)) as writer:
        for key in data.utterances():
            features = stored.read_features(data, key)
            writer.write(key, energy_vad(features[:, :1].ravel(), options).astype(np.float32))
    stored.note_settings(_suffixed(stem, ".ark"), parameters["vad"])
    return [_suffixed(stem, ".ark"), _suffixed(stem, ".scp")]


def augment_task(parameters: dict[str, Any], data: DataDir, stem: Path, skipped: Skipped) -> list[Path]:
    loader, files = AudioLoader(parameters["rate"], parameters["channel"], skipped.notes), {}
    for number, (key, _, wave) in enumerate(_waves(parameters, data, loader, skipped)):
        files[key] = stem / f"{number // 1000}" / f"{number}.wav"  # Ids need not be valid file names.
        write_audio(files[key], wave, loader.rate)
    write_table(_suffixed(stem, ".scp"), files)
    return [_suffixed(stem, ".scp"), *files.values()]


def _merged(jobs: Jobs, suffix: str) -> Table:
    return {key: value for stem in jobs.stems for key, value in read_table(_suffixed(stem, suffix)).items()}


def add_tables(directory: Path, tables: dict[str, Table]) -> None:
    """As in Kaldi, a table that is replaced goes to .backup."""
    for name, table in tables.items():
        if (directory / name).is_file():
            (directory / ".backup").mkdir(exist_ok=True)
            shutil.copyfile(directory / name, directory / ".backup" / name)
        write_table(directory / name, table)


def compute_features(
    data: DataDir,
    frontend: Frontend,
    prefix: Path,
    options: JobOptions,
    compress: bool,
    augment: "AugmentConfig | None" = None,
    seed: int = 0,
) -> dict[str, Table]:
    """feats.scp, utt2num_frames and, if the front end has VAD, vad.scp. Empty on ranks other than the first."""
    data = DataDir(
        {name: data[name] for name in ("wav.scp", "segments") if name in data or name == "wav.scp"}, data.path
    )
    check_programs(data, Path())
    parameters = {"frontend": frontend.as_json() | {"cmn_window": 0}, "compress": compress}
    jobs = Jobs("features", parameters | (_augment_parameters(augment, seed) if augment else {}), data, prefix, options)
    if (skipped := jobs.run()) is None:
        return {}
    jobs.report(skipped, _suffixed(prefix, ".skipped"))
    tables = {"feats.scp": _merged(jobs, ".scp"), "utt2num_frames": _merged(jobs, ".len")}
    if not tables["feats.scp"]:
        raise UserError(f"{data.path}: every utterance is shorter than one frame.")
    log.info("Features of %d utterances are in %s", len(tables["feats.scp"]), prefix.parent)
    return tables | ({"vad.scp": _merged(jobs, ".vad.scp")} if frontend.vad else {})


def compute_vad(data: DataDir, vad: VadOptions, prefix: Path, options: JobOptions) -> dict[str, Table]:
    data = DataDir({"feats.scp": data["feats.scp"]}, data.path)
    stored.check_has_raw_energy(data, "--prepared-feats true to run.sh")
    jobs = Jobs("vad", {"vad": vad_to_json(vad)}, data, prefix, options)
    return {} if jobs.run() is None else {"vad.scp": _merged(jobs, ".scp")}


def augment_audio(
    data: DataDir, augment: "AugmentConfig", frontend: Frontend, seed: int, target: Path, options: JobOptions
) -> None:
    """Write a data directory of all the copies, with their audio as WAV files inside it."""
    from pyspk.features.augment import augmented_labels

    if not augment.makes_copies:
        raise UserError("the config asks for no copies: set augment.speeds or augment.copies.")
    if target.resolve() == data.path.resolve():
        raise UserError(f"{target} is also the input. Choose another output directory.")
    check_programs(data, Path())
    labels = augmented_labels(data, augment)
    audio = {"rate": frontend.audio_options().rate, "channel": frontend.channel}
    jobs = Jobs("augment", audio | _augment_parameters(augment, seed), data, target / "wav" / "copies", options)
    if (skipped := jobs.run()) is not None:
        jobs.report(skipped, target / "skipped")
        files = _merged(jobs, ".scp")
        DataDir(labels | {"wav.scp": files}, target).subset(files).write(target)
        log.info("Wrote %d utterances to %s", len(files), target)
