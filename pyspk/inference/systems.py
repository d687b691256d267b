"""Building the scoring system that a model directory, or a set of options, describes."""

import dataclasses
from pathlib import Path

from pyspk.kaldi.tables import read_array
from pyspk.scoring.backend import Backend
from pyspk.scoring.choice import COHORT_FILE, SystemChoice
from pyspk.scoring.own_backends import load_own_backend
from pyspk.scoring.scorers import CosineScorer, MultiCropScorer, PldaScorer, Scorer
from pyspk.scoring.system import System
from pyspk.util.arrays import Array
from pyspk.util.errors import UserError
from pyspk.util.registry import is_import_path


def _relation_scorer(model: Path | None) -> Scorer:
    from pyspk.model.card import ModelCard

    if model is None or (card := ModelCard.read(model)).network.relation is None:
        raise UserError("relation scoring needs --model with a relation network, such as exp/relation.")
    from pyspk.model.weights import load_network
    from pyspk.nn.devices import leaving_no_trace
    from pyspk.nn.relation import RelationScorer

    with leaving_no_trace():
        module = load_network(model, card).relation
    assert module is not None
    return RelationScorer(module)


def assemble_system(
    choice: SystemChoice,
    model: Path | None = None,
    backend_dir: Path | None = None,
    cohort: Array | None = None,
    mean: Array | None = None,
    backend: Backend | None = None,
) -> System:
    """The back end, unless it is given, and the cohort come from `backend_dir`, else from `model`.

    `mean` replaces the back end's.
    """
    directory = backend_dir or model
    backend = backend or (Backend.read(directory) if directory else Backend())
    if backend_dir and backend.mean is None and backend.transform is None and backend.plda is None:
        raise UserError(f"{backend_dir} has no mean.vec, transform.mat or plda. Make them with pyspk train-backend.")
    if mean is not None:
        if choice.backend == "relation" or is_import_path(choice.backend):
            raise UserError(f"{choice.backend} scoring subtracts no mean. Drop --mean, or choose another --backend.")
        backend = dataclasses.replace(backend, mean=mean)
    if choice.backend == "relation":
        scorer = _relation_scorer(model)
    elif choice.backend == "plda":
        scorer = PldaScorer(backend)
    elif choice.backend in ("cosine", "lda", "multicrop"):
        scorer = (MultiCropScorer if choice.backend == "multicrop" else CosineScorer)(backend, choice.backend == "lda")
    elif is_import_path(choice.backend) and directory:
        scorer = load_own_backend(directory, choice.backend)
    else:
        raise UserError(f"unknown back end '{choice.backend}'.")
    if choice.norm is None:
        return System(scorer)
    if cohort is None:
        stored = [
            folder / COHORT_FILE for folder in (backend_dir, model) if folder and (folder / COHORT_FILE).is_file()
        ]
        if not stored:
            raise UserError("score normalisation needs a cohort: pass --cohort, or --model with a trained back end.")
        cohort = read_array(stored[0])
    return System(scorer, cohort, choice.top if choice.norm == "asnorm" else None)


def build_system(
    choice: SystemChoice,
    model: Path | None = None,
    backend_dir: Path | None = None,
    cohort: Array | None = None,
    mean: Array | None = None,
) -> System:
    """As `assemble_system`, but a model whose own back end is used must be complete."""
    if model is not None and backend_dir is None:
        from pyspk.model.parts import read_complete

        read_complete(model)
    return assemble_system(choice, model, backend_dir, cohort, mean)
