"""The step that distils a teacher into a new model, from audio with or without speaker labels."""

import dataclasses
import logging
from collections.abc import Iterator
from pathlib import Path

from tqdm import tqdm

from pyspk.data.audio import AudioLoader
from pyspk.data.datadir import AUDIO_TABLES, FEATURE_TABLES, DataDir
from pyspk.data.entries import check_programs, has_audio
from pyspk.data.opening import open_data
from pyspk.data.parallel import Job, Jobs
from pyspk.data.utterances import readable_waves
from pyspk.data.writing import write_data_dir
from pyspk.features.augment import Copy
from pyspk.features.effects import change_speed
from pyspk.inference.extractor import Extractor
from pyspk.jobs.launchers import JobOptions
from pyspk.jobs.outputs import check_outputs
from pyspk.jobs.records import Step
from pyspk.kaldi.tables import read_array, write_arrays
from pyspk.model.card import ModelCard, model_identity
from pyspk.nn.losses import NoLoss
from pyspk.steps.get_egs import get_egs
from pyspk.steps.train import TrainingData, train_xvector
from pyspk.steps.training_features import augment_features
from pyspk.training.recipe_config import Config
from pyspk.util.arrays import Array
from pyspk.util.errors import UserError

log = logging.getLogger(__name__)
# In the work directory.
TEACHER_EMBEDDINGS = Path("teacher", "embeddings.ark")


def teacher_task(job: Job) -> None:
    settings = job.parameters
    extractor = Extractor(Path(settings["teacher"]), settings["device"], settings["precision"])
    frontend = extractor.card.frontend
    loader = AudioLoader(frontend.audio_options().rate, settings["channel"], job.skipped.notes)

    def inputs() -> Iterator[tuple[str, Array]]:
        for utterance, wave in readable_waves(job.data, loader, job.skipped):
            for speed in settings["speeds"]:
                if len(features := frontend.from_audio([change_speed(wave, speed, loader.rate)])):
                    yield Copy(speed).utterance(utterance), features
                else:
                    job.skipped.pass_over(utterance, "no speech")

    write_arrays(job.table(), tqdm(extractor(inputs()), "teacher", unit=" utt", disable=None, leave=False))


def embed_with_teacher(
    config: Config, teacher: Path, data: DataDir, file: Path, precision: str, options: JobOptions
) -> None:
    """Write the teacher's embedding of each clean utterance at each of the config's speeds."""
    ModelCard.read(teacher).frontend.audio_options()
    phases = filter(None, (config.train, config.finetune_phase()))
    parameters = {
        "teacher": str(teacher.absolute()),
        "identity": model_identity(teacher),
        "speeds": sorted({speed for phase in phases for speed in phase.own_augment(config.augment).all_speeds}),
        "device": config.runtime.device,
        "precision": precision,
        "channel": config.data.channel,
    }
    step, options = Step(file.parent, "teacher"), dataclasses.replace(options, log_dir=file.parent / "log")
    jobs = Jobs(teacher_task, parameters, data, step.private("jobs") / "teacher", file.parent, options)
    step.inputs = jobs.inputs
    if step.skips():
        return

    def merge(folder: Path) -> None:
        jobs.report_skipped(file.parent / "skipped")
        if not (entries := jobs.merged_table(".scp")):
            raise UserError(f"{data.path}: no utterance has speech.")
        write_arrays(folder / file.name, ((key, read_array(entries[key])) for key in sorted(entries)))
        log.info("Wrote %d embeddings of the teacher to %s", len(entries), file)

    jobs.run_and_merge(step, merge)


def _training_audio(config: Config, data: DataDir, unlabelled: bool) -> DataDir:
    """Without labels, each utterance stands for a speaker."""
    if not has_audio(data):
        raise UserError(f"{data.path} has no readable audio, which the teacher needs.")
    data = data.without(*FEATURE_TABLES)
    check_programs(data, Path())
    if unlabelled or "utt2spk" not in data:
        audio = data.only(*AUDIO_TABLES)
        data = DataDir(audio.tables | {"utt2spk": {key: key for key in audio.utterances()}}, data.path)
    if len(data.spk2utt()) == len(data["utt2spk"]) and not isinstance(config.train.loss.entry, NoLoss):
        raise UserError(
            f"the loss {config.train.loss.name} needs speaker labels, and there are none. "
            "Add --set train.loss.name=none to learn from the teacher alone."
        )
    return data


def distil(
    config: Config,
    teacher: Path,
    data: DataDir,
    work: Path,
    valid: Path | None,
    unlabelled: bool,
    precision: str,
    options: JobOptions,
) -> None:
    """The student goes to WORK/model. The config's objective must name WORK/TEACHER_EMBEDDINGS."""
    audio, copies, egs, model = (work / name for name in ("data", "data_aug", "egs", "model"))
    check_outputs([work, model], [data.path, teacher])
    data = _training_audio(config, data, unlabelled)
    embed_with_teacher(config, teacher, data, work / TEACHER_EMBEDDINGS, precision, options)
    write_data_dir(data, audio, [data.path])
    augment_features(config, audio, copies, work / "features", options)
    get_egs(config, open_data(copies), egs, options)
    train_xvector(config, TrainingData(egs, valid), model)
    log.info("The student is %s. For decisions, run pyspk calibrate on it.", model)
