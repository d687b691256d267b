"""The benchmarks. Each prints table rows."""

import shlex
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import click
import torch

from benchmarks import inputs, steps
from benchmarks.measure import PYSPK, compare, measure, report
from pyspk.cli.main import keep_freed_memory
from pyspk.config.files import shipped_root
from pyspk.kaldi.text_tables import read_counts
from pyspk.nn.config import NetworkConfig
from pyspk.training.config import RuntimeConfig, TrainConfig
from pyspk.util.files import write_lines
from pyspk.util.text import read_text

CPU = torch.device("cpu")


def features(corpus: Path) -> None:
    seconds = inputs.as_pcm(corpus / "train", Path("train"))
    for name, dither in (("dither", 1), ("no dither", 0)):
        write_lines(Path("mfcc.conf"), [read_text(shipped_root() / "conf/mfcc.conf"), f"--dither={dither}"])
        theirs = (
            "compute-mfcc-feats --config=mfcc.conf scp:train/wav.scp ark:- | copy-feats --compress=true ark:- ark:k.ark"
        )
        ours = measure(f"{PYSPK} make-mfcc --mfcc-config mfcc.conf train", 3, before="rm -rf train/data")
        compare(f"MFCC, {seconds / 3600:.1f} h, {name}", measure(theirs), ours)


def _trained_network() -> None:
    """`model`, its Kaldi form `nnet`, and `egs`."""
    inputs.feature_egs(Path("egs"), 300, 600)
    settings = "train={network: {encoder: xvector-kaldi}, steps: 2, accumulate: 1}"
    measure(f"{PYSPK} train-xvector --set '{settings}' egs trained")
    measure(f"{PYSPK} set-features --mfcc-config {shlex.quote(str(shipped_root() / 'conf/mfcc.conf'))} trained")
    measure(f"{PYSPK} export --format kaldi trained nnet; {PYSPK} import-kaldi nnet model")


def extraction(corpus: Path) -> None:
    _trained_network()
    seconds = inputs.as_pcm(corpus / "dev", Path("dev"))
    measure(f"{PYSPK} make-mfcc dev; {PYSPK} compute-vad dev")
    voiced = "apply-cmvn-sliding --center=true --cmn-window=300 scp:dev/feats.scp ark:- |"
    voiced += " select-voiced-frames ark:- scp:dev/vad.scp ark:-"
    network = "'nnet3-copy --nnet-config=nnet/extract.config nnet/final.raw - |'"
    theirs = measure(
        f"{voiced} | nnet3-xvector-compute --min-chunk-size=25 --chunk-size=10000 {network} ark:- ark:k.ark"
    )
    ours = measure(f"{PYSPK} extract model dev out", 2, before="rm -rf out")
    compare(f"extraction, {seconds / 3600:.1f} h", theirs, ours)
    config = NetworkConfig(encoder="xvector-kaldi")
    operations = sum(steps.forward_operations(config, n) for n in read_counts(Path("out/utt2num_frames")).values())
    rate = steps.matrix_rate(CPU, torch.float32)
    report("extraction, whole process", f"SGEMM {rate / 1e9:.0f} GFLOPS", f"{operations / ours.cpu / rate:.0%} of it")


def scoring() -> None:
    inputs.embeddings("x", 5000, 200, 250)
    inputs.trials(Path("pairs"), 1_000_000, 5000, 250, labelled=False)
    measure(f"{PYSPK} train-backend x.ark x.utt2spk backend")
    project = "ivector-subtract-global-mean backend/mean.vec ark:x.ark ark:- |"
    project += " transform-vec backend/transform.mat ark:- ark:- |"
    for name, side, program, options in (
        (
            "PLDA",
            f"'ark:{project} ivector-normalize-length ark:- ark:- |'",
            "ivector-plda-scoring backend/plda {0} {0} pairs k",
            "--backend-dir backend",
        ),
        (
            "cosine",
            "'ark:ivector-normalize-length ark:x.ark ark:- |'",
            "ivector-compute-dot-products pairs {0} {0} k",
            "",
        ),
    ):
        ours = measure(f"{PYSPK} score {options} pairs x.ark x.ark scores", 3)
        compare(f"{name} scoring, 1 million trials, 200 dimensions", measure(program.format(side), 3), ours)


def _training_config(encoder: str, batch: int, frames: int, precision: str) -> TrainConfig:
    batches = {"size": batch, "chunk_frames": (frames, frames)}
    return TrainConfig.parse(
        {"network": {"encoder": encoder}, "batch": batches, "precision": precision, "epochs": 1000}, ""
    )


def training() -> None:
    _trained_network()
    config, rate = _training_config("xvector-kaldi", 32, 200, "fp32"), steps.matrix_rate(CPU, torch.float32)
    operations = 3 * 32 * steps.forward_operations(config.network, 200)
    plain = steps.plain_step(config.network, 300, 32, 200, CPU, 8)
    report("training step, plain Conv1d loop", f"{plain:.3f} s", f"{operations / plain / rate:.0%} of SGEMM")
    for precision in ("fp32", "auto"):
        seconds, waiting = steps.pyspk_step(
            Path("egs"), config.model_copy(update={"precision": precision}), RuntimeConfig(), CPU, 8
        )
        share = f"{operations / seconds / rate:.0%} of SGEMM"
        report(f"training step, precision {precision}", f"{seconds:.3f} s", share, f"{waiting:.1%} waiting for data")
    measure(f"{PYSPK} convert-egs --set 'egs={{chunk_frames: [200, 200], repeats: 0.2}}' egs ark")
    classifier = "component name=o type=NaturalGradientAffineComponent input-dim=512 output-dim=300"
    nodes = [
        "component-node name=o component=o input=tdnn7.batchnorm",
        "component name=l type=LogSoftmaxComponent dim=300",
    ]
    write_lines(
        Path("head"),
        [classifier, *nodes, "component-node name=l component=l input=o", "output-node name=output input=l"],
    )
    measure("nnet3-init nnet/final.raw head 0.raw")
    command = "head -{} ark/egs.1.scp | nnet3-merge-egs --minibatch-size=32 scp:- ark:- |"
    command += " nnet3-train --use-gpu=no 0.raw ark:- 1.raw"
    short, long = (measure(command.format(32 * count)).cpu for count in (4, 12))
    report("training step, nnet3-train", f"{(long - short) / 8:.3f} s")


def start() -> None:
    inputs.embeddings("few", 100, 20, 10)
    inputs.trials(Path("few"), 100, 100, 10, labelled=True)
    write_lines(Path("d/wav.scp"), ["a /a.wav"])
    write_lines(Path("d/utt2spk"), ["a a"])
    for command in (
        "--help",
        "fix-data-dir d",
        "score few few.ark few.ark s",
        "eval few s",
        "train-backend few.ark few.utt2spk b",
    ):
        report(f"start of pyspk {command.split()[0]}", f"{measure(f'{PYSPK} {command}', 5).wall:.2f} s")


def _report_usage(work: str, command: str) -> None:
    usage = measure(command)
    report(work, f"{usage.wall:.1f} s", f"{usage.megabytes:.0f} MB")


def size() -> None:
    ids = sorted(inputs.utterance_id(number, 7323) for number in range(2_300_000))
    write_lines(Path("big/wav.scp"), (f"{key} /corpus/dev/aac/{key.replace('-', '/')}.m4a" for key in ids))
    write_lines(
        Path("big/feats.scp"), (f"{key} /mfcc/raw_mfcc_train.{n % 80}.ark:{n * 24000}" for n, key in enumerate(ids))
    )
    write_lines(Path("big/utt2spk"), (f"{key} {key[:7]}" for key in ids))
    measure(f"{PYSPK} utt2spk-to-spk2utt big/utt2spk >big/spk2utt")
    _report_usage(
        "validate and split 2.3 million utterances", f"{PYSPK} validate-data-dir big; {PYSPK} split-data big 40"
    )
    inputs.embeddings("million", 1_000_000, 512, 7323)
    _report_usage("back end, 1 million vectors of 512", f"{PYSPK} train-backend million.ark million.utt2spk b")
    inputs.embeddings("test", 146_000, 512, 1250)
    inputs.trials(Path("ten"), 10_000_000, 145_000, 1250, labelled=True)
    _report_usage("score 10 million trials with PLDA", f"{PYSPK} score --backend-dir b ten test.ark test.ark s")
    _report_usage("evaluate them", f"{PYSPK} eval ten s")


def growth(corpus: Path) -> None:
    inputs.as_pcm(corpus / "dev", Path("once"))
    copies = " ".join(f"copy{number}" for number in range(10))
    measure(
        f"for c in {copies}; do {PYSPK} copy-data-dir --utt-suffix=-$c once $c; done;"
        f" {PYSPK} combine-data tenfold {copies}"
    )
    settings = "train={network: {encoder: xvector-small}, epochs: 0.5, accumulate: 1, validations: 1}"
    for work, command in (
        ("features", "make-mfcc {0}"),
        ("packing", "get-egs {0} {0}.egs"),
        ("training", "train-xvector --set '{1}' {0}.egs {0}.model"),
        ("extraction", "extract once.model {0} {0}.out"),
    ):
        once, tenfold = (measure(f"{PYSPK} {command.format(name, settings)}") for name in ("once", "tenfold"))
        report(
            f"{work}, once and tenfold",
            f"{once.cpu:.1f} and {tenfold.cpu:.1f} s",
            f"{once.megabytes:.0f} and {tenfold.megabytes:.0f} MB",
        )


def gpu() -> None:
    if not torch.cuda.is_available():
        sys.exit("Error: torch sees no CUDA GPU.")
    device, torch.backends.cudnn.benchmark = torch.device("cuda"), True
    inputs.feature_egs(Path("egs"), 7323, 15000)
    rate = steps.matrix_rate(device, torch.bfloat16)
    plain = 32 / steps.plain_step(NetworkConfig(), 7323, 32, 300, device, 200)
    report(
        torch.cuda.get_device_name(), f"bf16 {rate / 1e12:.0f} TFLOPS", f"plain loop at batch 32: {plain:.0f} chunks/s"
    )
    for batch, resident, compiled in (
        (32, True, False),
        (128, True, False),
        (512, False, False),
        (512, True, False),
        (512, True, True),
    ):
        config, runtime = (
            _training_config("xvector", batch, 300, "auto"),
            RuntimeConfig(resident=resident, compile=compiled),
        )
        speed = batch / steps.pyspk_step(Path("egs"), config, runtime, device, 200)[0]
        share = 3 * steps.forward_operations(config.network, 300) * speed / rate
        report(
            f"batch {batch}, resident {resident}, compiled {compiled}",
            f"{speed:.0f} chunks/s",
            f"{speed / plain:.1f}x",
            f"{share:.0%} of the matrix rate",
        )


WITH_CORPUS = {function.__name__: function for function in (features, extraction, growth)}
GENERATED = {function.__name__: function for function in (scoring, training, start, size, gpu)}


@click.command()
@click.option(
    "--corpus", type=click.Path(exists=True, resolve_path=True, path_type=Path), help="Audio in train/ and dev/."
)
@click.argument("names", type=click.Choice([*WITH_CORPUS, *GENERATED]), nargs=-1)
def main(corpus: Path | None, names: tuple[str, ...]) -> None:
    """Run the named benchmarks, or all but gpu. Kaldi's programs are on PATH or in PYSPK_KALDI_BIN."""
    keep_freed_memory()
    for name in names or [name for name in (*WITH_CORPUS, *GENERATED) if name != "gpu"]:
        with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
            if name in GENERATED:
                GENERATED[name]()
            elif corpus:
                WITH_CORPUS[name](corpus)
            else:
                raise click.UsageError(f"{name} needs --corpus.")


if __name__ == "__main__":
    main()
