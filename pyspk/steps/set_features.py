"""The step that tells a model how its features were made."""

import dataclasses
from pathlib import Path

from pyspk.features.frontend import KALDI_RECIPE, PREPARED, Frontend
from pyspk.features.options import FeatureOptions, VadOptions
from pyspk.jobs.outputs import Outputs
from pyspk.model.card import CARD_FILE, ModelCard
from pyspk.util.errors import UserError


def set_features(model: Path, features: FeatureOptions, vad: VadOptions | None, cmn_window: int | None) -> Frontend:
    """Prepared features had VAD and CMN applied beforehand: unless they are given, those of Kaldi's recipe."""
    card = ModelCard.read(model)
    if features.dim != card.feature_dim:
        raise UserError(f"these settings give {features.dim} dimensions, but {model} takes {card.feature_dim}.")
    known = KALDI_RECIPE if card.frontend == PREPARED else card.frontend
    window = known.cmn_window if cmn_window is None else cmn_window
    frontend = dataclasses.replace(known, features=features, vad=vad or known.vad, cmn_window=window)
    if frontend == card.frontend:
        return frontend
    outputs = Outputs(model, "set-features", keep_earlier=True)
    were_told = CARD_FILE in outputs.own_files()
    if card.frontend.features is not None and not were_told:
        raise UserError(
            f"{model} already knows the settings that it was trained with, and these are others. "
            "It would give wrong embeddings with them, so nothing was changed."
        )
    with outputs.writing() as folder:
        dataclasses.replace(card, frontend=frontend).write(folder)
    return frontend
