"""The steps that pack egs and train, as a config describes them."""

import dataclasses
from pathlib import Path

from pyspk.data.opening import open_data
from pyspk.features import stored
from pyspk.steps.config import Config


def get_egs(config: Config, data_dir: Path, target: Path, path_root: Path = Path()) -> None:
    from pyspk.egs.packing import pack_egs

    data = open_data(data_dir, path_root, config.data.name_pattern)
    from_feats = "feats.scp" in data and config.egs.source == "features"
    frontend = config.frontend(stored.feature_settings(data) if from_feats else None, from_feats)
    if from_feats and frontend.vad and (vad := stored.vad_settings(data)):
        frontend = dataclasses.replace(frontend, vad=vad)
    pack_egs(data, frontend, config.egs, target)


def pretraining_dir(model: Path) -> Path:
    return model.resolve().with_name(f"{model.resolve().name}_pretrain")


def train_xvector(config: Config, egs: Path, valid_data: Path | None, model: Path) -> None:
    from pyspk.training.run import open_training

    with open_training(egs, valid_data, config.augment, config.runtime, config.features.prepared) as training:
        second = config.finetune_phase()
        training.train_encoder(config.train, pretraining_dir(model) if second else model)
        if second:
            training.train_encoder(second.model_copy(update={"init": pretraining_dir(model)}), model)


def train_meta(config: Config, head: str, egs: Path, valid_data: Path | None, init: Path, model: Path) -> None:
    from pyspk.training.run import open_training

    with open_training(egs, valid_data, config.augment, config.runtime, config.features.prepared) as training:
        training.train_head(head, config.head(head), init, model, trusted=config.train.network.encoder)
