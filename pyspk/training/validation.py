"""Validating a network during training."""

import hashlib
import logging
from pathlib import Path

import numpy as np
import torch

from pyspk.data.opening import open_data
from pyspk.data.skipped import Skipped
from pyspk.egs.store import Chunks, Egs
from pyspk.evaluation.metrics import evaluate
from pyspk.features.frontend import Frontend
from pyspk.features.inputs import network_inputs
from pyspk.features.source import choose_source
from pyspk.nn.chunks import pad_by_edges
from pyspk.nn.embedder import Embedder
from pyspk.nn.network import Network
from pyspk.nn.relation import RelationScorer
from pyspk.scoring.backend import Backend
from pyspk.scoring.scorers import CosineScorer
from pyspk.scoring.system import System
from pyspk.scoring.vectors import Vectors
from pyspk.training.objectives import Objective
from pyspk.training.ranks import Ranks
from pyspk.trials.generation import make_trials
from pyspk.trials.lists import match_ids, read_trials
from pyspk.util.files import digest

log = logging.getLogger(__name__)
_FIGURES = ("eer", "min_dcf", "trials", "target_mean", "target_std", "nontarget_mean", "nontarget_std")


class OpenSetValidator:
    """EER on speakers that training never sees: by the relation module if there is one, and otherwise by cosine."""

    def __init__(self, path: Path, frontend: Frontend, dim: int) -> None:
        self.data, self._frontend, self._dim = open_data(path), frontend, dim
        trials = read_trials(path / "trials") if (path / "trials").is_file() else make_trials(self.data)
        known = self.data["utt2spk"]
        trials.enroll_ids, trials.test_ids = (
            match_ids(ids, known, f"utterance in {path}") for ids in (trials.enroll_ids, trials.test_ids)
        )
        needed = self.data.subset({*trials.enroll_ids, *trials.test_ids})
        self._source = choose_source(needed, frontend, dim, "--prepared-feats true")
        content, self._keys = hashlib.sha256(), []
        for key, features in network_inputs(self._source, frontend, dim, Skipped()):
            content.update(features.tobytes())
            self._keys.append(key)
        self.trials = trials.among(set(self._keys))
        self.trials.labels(f"the validation list of {path}")
        pairs = [side.tolist() for side in (self.trials.enroll, self.trials.test, self.trials.labels())]
        self.identity = digest(content.hexdigest(), pairs)

    def __call__(self, network: Network, ranks: Ranks) -> dict[str, float]:
        shard = self._source.subset(self._keys[ranks.rank :: ranks.size])
        own = list(Embedder(network)(network_inputs(shard, self._frontend, self._dim, Skipped())))
        vectors = Vectors.collect(sorted((pair for part in ranks.gather(own) for pair in part), key=lambda p: p[0]))
        relation = network.relation
        scorer = RelationScorer(relation) if relation else CosineScorer(Backend(vectors.values.mean(axis=0)))
        figures = evaluate(System(scorer).score_trials(self.trials, vectors, vectors), self.trials.labels())
        return {f"valid_{name}": figures[name] for name in _FIGURES}


def closed_set_accuracy(objective: Objective, chunks: Egs) -> float | None:
    """On stored chunks of the training speakers, such as Kaldi's valid_egs."""
    labels = {name: label for label, name in enumerate(objective.feeder.egs.index.speakers)}
    index, network, hits = chunks.index, objective.network, []
    for row in range(len(index)) if objective.classifier is not None else ():
        if (label := labels.get(index.speakers[index.speaker[row]])) is not None:
            [features] = chunks.read(Chunks(np.array([row]), np.array([0]), int(index.length[row]))).astype(np.float32)
            batch = torch.from_numpy(pad_by_edges(features, network.context)[None]).to(objective.feeder.device)
            with torch.no_grad():
                outputs = network.forward(batch)  # Calling a compiled network would compile it for every length.
                hits.append(float(objective.classify(outputs, torch.tensor([label]), 1.0)[1]))
    return float(np.mean(hits)) if hits else None
