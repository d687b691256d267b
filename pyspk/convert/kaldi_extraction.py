"""The files of an exported network that say how Kaldi is to run it.

Kaldi's own extract_xvectors.sh always applies 300 frames of CMN and a VAD. A network that wants other input is written
without the two files of chunk sizes, which that script requires. It then stops instead of giving wrong embeddings.
"""

import logging
from dataclasses import dataclass
from pathlib import Path

from pyspk.features.frontend import KALDI_CMN_WINDOW, WHOLE_UTTERANCE, Frontend
from pyspk.features.options import (
    ENERGY,
    SPEECH_DETECTORS,
    VOXCELEB_VAD,
    SpeechDetector,
    options_from_conf,
    read_vad_conf,
)
from pyspk.features.silero import SileroOptions
from pyspk.kaldi.conf import conf_lines, read_conf
from pyspk.model.card import ModelCard
from pyspk.nn.chunks import KALDI_MAX_CHUNK, KALDI_MIN_CHUNK
from pyspk.util.errors import UserError
from pyspk.util.files import write_lines
from pyspk.util.text import read_text

log = logging.getLogger(__name__)
SCRIPT_FILE = "extract_xvectors.sh"
_PIPELINE_FILE = "feature_pipeline"
_CHUNKS_FILE = "chunks.conf"
_SELECTION = "select-voiced-frames"
_SCRIPT = """#!/usr/bin/env bash
# Embeds a data directory with Kaldi's programs, giving this network the input that it was trained on.
set -euo pipefail
if [ $# != 2 ]; then
  echo "Usage: $0 DATA OUT" >&2
  exit 1
fi
nnet=$(dirname -- "$0") data=$1 out=$2
mkdir -p -- "$out"
{features} |
  nnet3-xvector-compute --use-gpu=no --config="$nnet/chunks.conf" \\
    <(nnet3-copy --nnet-config="$nnet/extract.config" "$nnet/final.raw" -) \\
    ark:- "ark,scp:$out/xvector.ark,$out/xvector.scp\""""


@dataclass(frozen=True)
class _Chunks:
    """Options of nnet3-xvector-compute."""

    min_chunk_size: int = KALDI_MIN_CHUNK
    chunk_size: int = KALDI_MAX_CHUNK


def _feature_commands(frontend: Frontend, feats: str, vad: str) -> list[str]:
    """From the rspecifiers of a data directory's features and VAD to the network's input."""
    cmn = f"apply-cmvn-sliding --norm-vars=false --center=true --cmn-window={frontend.cmn_window}"
    steps = [f"{cmn} {{}} ark:-"] if frontend.cmn_window else []
    if frontend.vad:
        steps.insert(0 if frontend.cmn_window == WHOLE_UTTERANCE else len(steps), f"{_SELECTION} {{}} {vad} ark:-")
    first, *others = steps or ["copy-feats {} ark:-"]
    return [first.format(feats), *(step.format("ark:-") for step in others)]


def suits_stock_script(frontend: Frontend) -> bool:
    return frontend.cmn_window == KALDI_CMN_WINDOW and frontend.vad is not None


def write_extraction_files(directory: Path, card: ModelCard) -> None:
    frontend = card.frontend
    pipeline = _feature_commands(frontend, "scp:DATA/feats.scp", "scp,s,cs:DATA/vad.scp")
    commands = _feature_commands(frontend, '"scp:$data/feats.scp"', '"scp,s,cs:$data/vad.scp"')
    files = {
        "cmn_window": [str(frontend.cmn_window)],
        _PIPELINE_FILE: [f"ark:{' | '.join(pipeline)} |"],
        _CHUNKS_FILE: conf_lines(_Chunks(card.min_chunk, card.max_chunk)),
        SCRIPT_FILE: [_SCRIPT.format(features=" |\n  ".join(commands))],
    }
    if suits_stock_script(frontend):
        files |= {"min_chunk_size": [str(card.min_chunk)], "max_chunk_size": [str(card.max_chunk)]}
    if frontend.features:
        files[f"{frontend.features.kind}.conf"] = conf_lines(frontend.features)
    if frontend.vad:
        is_kaldis = SPEECH_DETECTORS.name_of(frontend.vad) == ENERGY
        is_silero = isinstance(frontend.vad, SileroOptions)
        files["vad.conf" if is_kaldis else "silero.conf" if is_silero else "detector.conf"] = conf_lines(frontend.vad)
    for name, lines in files.items():
        write_lines(directory / name, lines)
    (directory / SCRIPT_FILE).chmod(0o755)


def read_number(path: Path, default: int) -> int:
    text = read_text(path).strip() if path.is_file() else str(default)
    if text != "-1" and not (text.isascii() and text.isdigit()):
        raise UserError(f"{path} must hold one integer.")
    return int(text)


def read_chunk_sizes(directory: Path) -> tuple[int, int]:
    """The fewest and the most frames of a chunk."""
    stored = directory / _CHUNKS_FILE
    chunks = _Chunks(**read_conf(stored, _Chunks())) if stored.is_file() else _Chunks()
    least = read_number(directory / "min_chunk_size", chunks.min_chunk_size)
    return least, read_number(directory / "max_chunk_size", chunks.chunk_size)


def read_detector(directory: Path, conf_folders: list[Path]) -> SpeechDetector | None:
    """That of an export, or else of the first vad.conf in `conf_folders`, or else that of Kaldi's VoxCeleb recipe."""
    if (directory / _PIPELINE_FILE).is_file() and _SELECTION not in read_text(directory / _PIPELINE_FILE):
        return None
    if (directory / "silero.conf").is_file():
        return options_from_conf(SileroOptions, directory / "silero.conf")
    confs = [folder / "vad.conf" for folder in conf_folders if (folder / "vad.conf").is_file()]
    if not confs:
        log.info("Assuming the energy VAD of Kaldi's VoxCeleb recipe, since there is no vad.conf; see --vad-config")
    return read_vad_conf(confs[0]) if confs else VOXCELEB_VAD
