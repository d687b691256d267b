"""The smallest and the largest inputs, and how time and memory grow between them."""

from pathlib import Path

from benchmarks import inputs
from benchmarks.measure import PYSPK, measure, report, seconds_and_memory
from benchmarks.shared import Shared
from pyspk.util.files import write_lines


def start(shared: Shared) -> None:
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
        usage = measure(f"{PYSPK} {command}", 3)
        report(f"`pyspk {command.split()[0]}` on a tiny input", "", seconds_and_memory(usage))


def size(shared: Shared) -> None:
    ids = sorted(inputs.utterance_id(number, 7323) for number in range(2_300_000))
    write_lines(Path("big/wav.scp"), (f"{key} /corpus/dev/aac/{key.replace('-', '/')}.m4a" for key in ids))
    write_lines(
        Path("big/feats.scp"), (f"{key} /mfcc/raw_mfcc_train.{n % 80}.ark:{n * 24000}" for n, key in enumerate(ids))
    )
    write_lines(Path("big/utt2spk"), (f"{key} {key[:7]}" for key in ids))
    measure(f"{PYSPK} utt2spk-to-spk2utt big/utt2spk >big/spk2utt")
    usage = measure(f"{PYSPK} validate-data-dir big; {PYSPK} split-data big 40")
    report("validate and split 2.3 million utterances of 7,323 speakers", "", seconds_and_memory(usage))
    inputs.embeddings("million", 1_000_000, 512, 7323)
    usage = measure(f"{PYSPK} train-backend million.ark million.utt2spk b")
    report("train a back end on 1 million vectors of 512 dimensions", "", seconds_and_memory(usage))


def growth(shared: Shared) -> None:
    hours = shared.copy_pcm("dev", "once")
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
        report(f"{work}, {10 * hours:.0f} h", f"a tenth of it {seconds_and_memory(once)}", seconds_and_memory(tenfold))
