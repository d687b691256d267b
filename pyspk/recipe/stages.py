"""Which stages are finished, and which are stale.

A stage is finished while its inputs and outputs are what they were when it ended. Inputs are compared by content where
that is cheap, so that new test data, say, does not retrain the model.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pyspk.data.datadir import DataDir
from pyspk.data.entries import data_digest
from pyspk.features.augment import sound_files
from pyspk.features.options import features_to_json, vad_to_json
from pyspk.model.card import CARD_FILE, MODEL_FILES, WEIGHTS_FILE
from pyspk.recipe.experiment import PARTS, Experiment
from pyspk.recipe.feature_stage import AUGMENTED_PART, as_prepared
from pyspk.recipe.preparation import DataSummary, open_sources, trial_files
from pyspk.recipe.training_steps import pretraining_dir
from pyspk.scoring.backend import BACKEND_FILES
from pyspk.scoring.choice import COHORT_FILE, SYSTEM_FILE
from pyspk.util.errors import UserError
from pyspk.util.files import content_digest, digest, move_aside, read_json, remove, stat_digest, write_json

log = logging.getLogger(__name__)
Probe = Callable[[Experiment], Any]


def egs_source(experiment: Experiment) -> Path:
    return experiment.data_dir(AUGMENTED_PART if DataSummary.read(experiment).augmented else "train")


def _sources(e: Experiment) -> Any:
    lists = {part: content_digest(path) for part, path in trial_files(e).items()}
    choices: list[Any] = [
        e.config.needs_audio,
        e.config.egs.source,
        e.config.augment.makes_copies,
        bool(e.options.egs_dir),
    ]
    choices += [e.config.features.prepared, e.config.features.conf_describes_feats, e.options.label_column]
    return [
        {part: data_digest(data) for part, data in open_sources(e).items()},
        lists,
        choices,
        e.config.data.as_json(),
    ]


def _prepared(e: Experiment) -> Any:
    return [[data_digest(as_prepared(e, part)) for part in PARTS], _trials(e, "valid"), _trials(e, "test")]


def _trials(e: Experiment, part: str) -> str:
    return content_digest(e.data_dir(part) / "trials")


def _frontend(e: Experiment) -> Any:
    features = e.config.features
    settings = features.as_json() | {"conf": features_to_json(features.options())}
    return [settings | {"vad_conf": vad_to_json(features.vad_options())}, e.config.data.channel]


def _augmentation(e: Experiment) -> Any:
    return [e.config.augment.as_json(), stat_digest(sound_files(e.config.augment)), e.config.data.seed]


def _featured(*paths: Path) -> list[str]:
    return [data_digest(DataDir.read(path)) for path in paths]


def _all_featured(e: Experiment) -> Any:
    return _featured(*dict.fromkeys([*map(e.data_dir, PARTS), egs_source(e)]))


def _egs(e: Experiment) -> str:
    return stat_digest(sorted(e.egs_dir.iterdir()))


def _training_data(e: Experiment) -> Any:
    on_the_fly = e.config.egs.source != "features" and _augmentation(e)
    return [_egs(e), _featured(e.data_dir("valid")), _trials(e, "valid"), on_the_fly, e.config.features.prepared]


def _files(e: Experiment, models: list[str], *names: str) -> str:
    return content_digest(*(e.exp / model / name for model in models for name in names))


def _networks(e: Experiment, models: list[str]) -> str:
    return _files(e, models, CARD_FILE, WEIGHTS_FILE)


def _xvector_inputs(e: Experiment) -> Any:
    init = e.config.train.init
    initial = init and content_digest(init / CARD_FILE, init / WEIGHTS_FILE)
    return [_training_data(e), e.config.train.as_json(), e.config.finetune, initial]


def _embeddings(e: Experiment, *parts: str) -> str:
    names = ("xvector.ark", "xvector.scp", "spk_xvector.ark", "spk_xvector.scp", "num_utts.ark")
    return stat_digest(e.xvectors(model, part) / name for model in e.config.models for part in parts for name in names)


def _backend_inputs(e: Experiment) -> Any:
    embeddings = _embeddings(e, "train", "valid")
    return [embeddings, _networks(e, e.config.models), _training_data(e), e.config.backend.as_json()]


def _backends(e: Experiment) -> str:
    # The system file is left out: refitting its calibration by hand must not be undone.
    return digest(
        _files(e, e.config.models, *BACKEND_FILES, COHORT_FILE),
        [(e.exp / m / SYSTEM_FILE).is_file() for m in e.config.models],
    )


def _scoring_inputs(e: Experiment) -> Any:
    summary = [vars(DataSummary.read(e)), _trials(e, "valid"), _trials(e, "test"), e.config.backend.as_json()]
    return [_files(e, e.config.models, *MODEL_FILES), _embeddings(e, "valid", "test"), summary]


def _results(e: Experiment) -> Any:
    scores = sorted(path for model in e.config.models for path in (e.exp / model).glob("scores_*"))
    return stat_digest([e.exp / "results.json", e.exp / "report.html", e.exp / "final" / WEIGHTS_FILE, *scores])


@dataclass(frozen=True)
class Stage:
    """`kept` lists the outputs that its steps would reuse, which --force therefore clears away."""

    title: str
    inputs: Probe
    outputs: Probe
    kept: Callable[[Experiment], list[Path]] = lambda _: []


STAGES = [
    Stage("prepare the data", _sources, _prepared),
    Stage(
        "features and VAD",
        lambda e: [_prepared(e)[0], DataSummary.read(e).augmented, _frontend(e), _augmentation(e)],
        _all_featured,
        lambda e: list((e.work / "mfcc").glob(".*/*.done")),
    ),
    Stage(
        "pack egs", lambda e: [_featured(egs_source(e)), _frontend(e), e.config.egs.as_json(), e.options.egs_dir], _egs
    ),
    Stage(
        "train the x-vector",
        _xvector_inputs,
        lambda e: _networks(e, ["xvector"]),
        lambda e: [e.exp / "xvector", pretraining_dir(e.exp / "xvector")],
    ),
    Stage(
        "meta-learn",
        lambda e: [
            _training_data(e),
            _networks(e, ["xvector"]),
            e.config.protonet.as_json(),
            e.config.relation.as_json(),
        ],
        lambda e: _networks(e, e.config.models[1:]),
        lambda e: [e.exp / model for model in e.config.models[1:]],
    ),
    Stage(
        "extract embeddings",
        lambda e: [_networks(e, e.config.models), _featured(*map(e.data_dir, PARTS))],
        lambda e: _embeddings(e, *PARTS),
        lambda e: [e.xvectors(model, part) for model in e.config.models for part in PARTS],
    ),
    Stage("train back ends", _backend_inputs, _backends),
    Stage("score and report", _scoring_inputs, _results),
]
_MODEL_STAGES = (3, 4)


def _stamp(experiment: Experiment, number: int) -> Path:
    return experiment.exp / ".stages" / str(number)


def _has_its_outputs(experiment: Experiment, number: int, recorded: str | None) -> bool:
    try:
        return digest(STAGES[number].outputs(experiment)) == recorded
    except (UserError, OSError):
        return False


def begin_stage(experiment: Experiment, number: int, first: int, force: bool) -> bool:
    """Say whether the stage has to run, and why. `first` is the stage that the user asked to start from."""
    stage, stamp = STAGES[number], _stamp(experiment, number)
    inputs, earlier = digest(stage.inputs(experiment)), read_json(stamp) if stamp.is_file() else {}
    heading, forced = f"Stage {number}: {stage.title}", force and number >= first
    if not forced and earlier.get("inputs") == inputs and _has_its_outputs(experiment, number, earlier.get("outputs")):
        if number >= first:
            hint = f"; --stage {number} --force redoes it" if number == first else ""
            log.info("%s: finished and unchanged%s", heading, hint)
        return False
    state = "stale" if earlier.get("outputs") else "interrupted" if earlier else "missing"
    if number < first:
        log.info("%s (%s, and stage %d needs it)", heading, state, first)
    else:
        log.info("%s%s", heading, "" if forced or state == "missing" else f" ({state})")
    write_json(stamp, {"inputs": inputs})
    for path in stage.kept(experiment) if forced else ():
        (move_aside if number in _MODEL_STAGES else remove)(path)
    return True


def finish_stage(experiment: Experiment, number: int) -> None:
    stamp = _stamp(experiment, number)
    write_json(stamp, read_json(stamp) | {"outputs": digest(STAGES[number].outputs(experiment))})
