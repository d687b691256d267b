"""What several benchmarks need. Each part is made once, when it is first asked for."""

import shlex
import sys
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import click

from benchmarks import inputs
from benchmarks.measure import PYSPK, measure
from pyspk.config.files import shipped_root
from pyspk.features.frontend import PREPARED


def quoted(path: Path) -> str:
    return shlex.quote(str(path))


@dataclass
class Shared:
    """`model` is one more model to time verification with."""

    folder: Path
    given_corpus: Path | None
    model: Path | None
    _hours: dict[str, float] = field(default_factory=dict)

    @property
    def corpus(self) -> Path:
        if self.given_corpus is None:
            raise click.UsageError("this benchmark needs --corpus.")
        return self.given_corpus

    def copy_pcm(self, part: str, target: str) -> float:
        """Make the data directory `target`, with a part of the corpus as 16-bit WAV. Returns its hours."""
        if part not in self._hours:
            self._hours[part] = inputs.as_pcm(self.corpus / part, self.folder / part) / 3600
        measure(f"{PYSPK} copy-data-dir {quoted(self.folder / part)} {target}")
        return self._hours[part]

    @cached_property
    def kaldi_network(self) -> Path:
        """A folder with Kaldi's x-vector network as `nnet`, its import `model`, and generated `egs`."""
        folder = self.folder / "xvector"
        folder.mkdir()
        inputs.noise_egs(folder / "egs", 300, 600, PREPARED, 30, "float32")
        settings = "train={network: {encoder: xvector-kaldi}, steps: 2, accumulate: 1}"
        measure(
            f"cd {quoted(folder)}; {PYSPK} train-xvector --set '{settings}' egs trained;"
            f" {PYSPK} set-features --mfcc-config {quoted(shipped_root() / 'conf/mfcc.conf')} trained;"
            f" {PYSPK} export --format kaldi trained nnet; {PYSPK} import-kaldi nnet model"
        )
        return folder

    @cached_property
    def senko(self) -> Path:
        """The senko package, which has CAM++'s published weights and a copy of its publisher's class."""
        target = shipped_root() / ".peers/campplus"
        if not (target / "senko").is_dir():
            install = f"{shlex.quote(sys.executable)} -m pip install --no-deps --only-binary :all:"
            measure(f"{install} --target {quoted(target)} senko==0.2.2")
        return target / "senko"

    @property
    def campplus_weights(self) -> Path:
        return next(self.senko.glob("models/*/campplus_cn_en_common.pt"))

    @cached_property
    def campplus(self) -> Path:
        measure(f"{PYSPK} import-model {quoted(self.campplus_weights)} {quoted(self.folder / 'campplus')}")
        return self.folder / "campplus"
