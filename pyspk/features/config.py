"""The `features` section of a config."""

from pathlib import Path
from typing import Literal

from pydantic import NonNegativeInt

from pyspk.config.files import find_conf
from pyspk.features.frontend import KALDI_CMN_WINDOW
from pyspk.features.options import FeatureOptions, VadOptions, read_feature_conf, read_vad_conf
from pyspk.util.settings import Settings


class FeaturesConfig(Settings):
    kind: Literal["mfcc", "fbank"] = "mfcc"
    conf: Path | None = None
    vad: bool = True
    vad_conf: Path | None = None
    cmn_window: NonNegativeInt = KALDI_CMN_WINDOW
    compress: bool = True
    prepared: bool = False
    conf_describes_feats: bool = False

    def options(self) -> FeatureOptions:
        return read_feature_conf(self.kind, self.conf or find_conf(f"{self.kind}.conf"))

    def vad_options(self) -> VadOptions | None:
        return read_vad_conf(self.vad_conf or find_conf("vad.conf")) if self.vad and not self.prepared else None
