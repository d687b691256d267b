"""Which front end a training gets."""

import dataclasses
import logging

from pyspk.data.datadir import DataDir
from pyspk.data.entries import has_audio
from pyspk.features import stored
from pyspk.features.frontend import PREPARED, Frontend
from pyspk.features.options import VOXCELEB_VAD
from pyspk.features.source import choose_source
from pyspk.model.card import ModelCard
from pyspk.training.recipe_config import Config
from pyspk.util.errors import UserError

log = logging.getLogger(__name__)
PREPARED_OPTION = "--prepared-feats true"


def configured_frontend(config: Config) -> Frontend:
    features = config.features
    return Frontend(features.options(), features.vad_options(), features.cmn_window, config.data.channel)


def _inherited_frontend(config: Config) -> Frontend | None:
    """That of the model or the egs that training starts from."""
    if config.train.init:
        return dataclasses.replace(ModelCard.read(config.train.init).frontend, channel=config.data.channel)
    if config.data.egs_dir:
        from pyspk.egs.opening import egs_frontend  # h5py is slow to import.

        return egs_frontend(config.data.egs_dir)
    return None


def _as_stored(wanted: Frontend, train: DataDir) -> Frontend:
    """`wanted`, changed to the settings that the features of `train` were made with, as far as they are known."""
    without_audio = VOXCELEB_VAD if wanted.vad and wanted.vad.needs_audio else wanted.vad
    vad = wanted.vad and (stored.vad_settings(train) or without_audio)
    return dataclasses.replace(wanted, features=stored.feature_settings(train), vad=vad)


def _check_no_setting_is_ignored(config: Config, wanted: Frontend, found: Frontend, train: DataDir) -> None:
    if config.features.required and found.features != wanted.features:
        origin = "other" if found.features else "unknown"
        raise UserError(
            f"--set asks for certain features, but {train.path} has no readable audio, only a feats.scp of {origin} "
            "settings. Mend its wav.scp or, if these are its settings, add --set features.conf_describes_feats=true."
        )


def training_frontend(config: Config, train: DataDir, prefer_stored: bool = False) -> Frontend:
    """The front end of the initial model, or of the given egs, or of the config.

    Without readable audio there is no choice, and it is that of the stored features. `prefer_stored` takes stored
    features of known settings in any case: it is for commands that were given no config.
    """
    if config.features.prepared:
        return PREPARED
    inherited = _inherited_frontend(config)
    wanted = inherited or configured_frontend(config)
    if wanted.features is None and (config.features.conf_describes_feats or "feats.scp" not in train):
        wanted = dataclasses.replace(wanted, features=config.features.options())
    if "feats.scp" not in train or (inherited and wanted.features):
        return wanted
    found = _as_stored(wanted, train)
    if wanted.features is None or found == wanted:
        return found
    if found.features is None and config.features.conf_describes_feats:
        return wanted
    if found.features and prefer_stored and not config.features.required:
        return found
    if has_audio(train):
        return wanted
    _check_no_setting_is_ignored(config, wanted, found, train)
    return found


def training_source(config: Config, frontend: Frontend, data: DataDir) -> DataDir:
    """`data` with only the tables that training with `config` is to use."""
    trusted = config.features.conf_describes_feats and not config.needs_audio
    dim = frontend.features.dim if frontend.features else None
    return choose_source(data, frontend, dim, PREPARED_OPTION, trusted)
