"""Commands that import, export and amend models."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from pyspk.cli.common import DIRECTORY, MODEL, MODEL_TO_CHANGE, PATH, feature_conf_options

if TYPE_CHECKING:
    from pyspk.features.options import FeatureOptions, VadOptions

group = click.Group()


def _cmn_window(text: str) -> int:
    from pyspk.features.frontend import WHOLE_UTTERANCE

    if text != "utterance" and not (text.isdecimal() and int(text) <= WHOLE_UTTERANCE):
        raise ValueError(f"give a number of frames or 'utterance', not '{text}'.")
    return WHOLE_UTTERANCE if text == "utterance" else int(text)


_cmn_option = click.option(
    "--cmn-window", type=_cmn_window, metavar="N|utterance", help="Frames of sliding CMN; 0 for none."
)


def _read_confs(
    mfcc: Path | None, fbank: Path | None, vad: Path | None
) -> tuple["FeatureOptions | None", "VadOptions | None"]:
    from pyspk.features.options import read_feature_conf, read_vad_conf

    if mfcc and fbank:
        raise click.UsageError("Give --mfcc-config or --fbank-config, not both.")
    features = read_feature_conf("mfcc", mfcc) if mfcc else read_feature_conf("fbank", fbank) if fbank else None
    return features, read_vad_conf(vad) if vad else None


@group.command("import-model")
@click.option(
    "--frontend",
    type=click.Choice(["wespeaker", "3d-speaker", "speechbrain"]),
    help="The toolkit whose usual features the model takes.  [default: as its files say]",
)
@feature_conf_options
@_cmn_option
@click.argument("source")
@click.argument("model", type=PATH)
def import_model(
    frontend: str | None,
    mfcc_config: Path | None,
    fbank_config: Path | None,
    vad_config: Path | None,
    cmn_window: int | None,
    source: str,
    model: Path,
) -> None:
    """Make a model from a published one.

    SOURCE is a publisher's folder, a weights file, an ONNX file, or hf://OWNER/NAME[/FILE][@REVISION]. The options name
    a front end that its files do not.
    """
    from pyspk.convert import sources
    from pyspk.convert.frontend_choice import GivenFrontend

    given = GivenFrontend(frontend, *_read_confs(mfcc_config, fbank_config, vad_config), cmn_window)
    sources.import_model(source, model, given)


@group.command("import-kaldi")
@feature_conf_options
@_cmn_option
@click.option("--backend", type=DIRECTORY, help="The back end's folder, if not the usual one.")
@click.argument("nnet_dir", type=DIRECTORY)
@click.argument("model", type=PATH)
def import_kaldi(
    mfcc_config: Path | None,
    fbank_config: Path | None,
    vad_config: Path | None,
    cmn_window: int | None,
    backend: Path | None,
    nnet_dir: Path,
    model: Path,
) -> None:
    """Make a model from Kaldi's final.raw and extract.config."""
    from pyspk.convert import kaldi_import

    kaldi_import.import_kaldi(nnet_dir, model, *_read_confs(mfcc_config, fbank_config, vad_config), cmn_window, backend)


@group.command()
@click.option(
    "--format",
    "target_format",
    type=click.Choice(["kaldi", "onnx", "onnx-audio"]),
    required=True,
    help="onnx takes features, and onnx-audio samples.",
)
@click.argument("model", type=MODEL)
@click.argument("out", type=PATH)
def export(target_format: str, model: Path, out: Path) -> None:
    """Write MODEL as a Kaldi directory or an ONNX file, which takes features or audio."""
    if target_format == "kaldi":
        from pyspk.convert.kaldi_export import export_kaldi

        export_kaldi(model, out)
        click.echo(f"Wrote {out}.")
    else:
        from pyspk.convert.onnx_export import export_onnx

        out = out / "model.onnx" if out.is_dir() else out
        error = export_onnx(model, out, from_audio=target_format == "onnx-audio")
        click.echo(f"Wrote {out}. Under onnxruntime it is within {error:.1e} of the model, relative.")


@group.command("set-features")
@feature_conf_options
@_cmn_option
@click.argument("model", type=MODEL_TO_CHANGE)
def set_features(
    mfcc_config: Path | None, fbank_config: Path | None, vad_config: Path | None, cmn_window: int | None, model: Path
) -> None:
    """Tell a model how its features were made, so that it takes audio."""
    from pyspk.features.frontend import WHOLE_UTTERANCE
    from pyspk.steps.set_features import set_features

    features, vad = _read_confs(mfcc_config, fbank_config, vad_config)
    if features is None:
        raise click.UsageError("Give --mfcc-config or --fbank-config.")
    frontend = set_features(model, features, vad, cmn_window)
    cmn = {0: "no CMN", WHOLE_UTTERANCE: "utterance CMN"}.get(frontend.cmn_window)
    cmn = cmn or f"CMN over {frontend.cmn_window} frames"
    click.echo(f"{model} now takes audio: {features.kind}, {cmn}, {'energy VAD' if frontend.vad else 'no VAD'}.")
