import numpy as np
import pytest

from pyspk.scoring.backend import Backend
from pyspk.scoring.scorers import CosineScorer, PldaScorer
from pyspk.scoring.system import System
from pyspk.scoring.vectors import Vectors
from pyspk.trials.lists import Trials


@pytest.mark.parametrize("kind", [CosineScorer, PldaScorer])
def test_symmetry_changes_no_score(kind):
    rng = np.random.default_rng(0)
    values = (np.repeat(rng.normal(size=(100, 8)), 8, axis=0) + rng.normal(size=(800, 8))).astype("f")
    vectors = Vectors([f"u{number}" for number in range(700)], values[:700])
    backend = Backend.train(lambda: ((str(number // 8), value) for number, value in enumerate(values)), None)
    trials = Trials(vectors.keys[5:600], vectors.keys[:100:-1], *rng.integers(590, size=(2, 2000)), None)
    plain = kind(backend)
    plain.is_symmetric = False
    expected = System(plain, values[700:], 30).score_trials(trials, vectors, vectors)
    for tests in (vectors, Vectors(vectors.keys, vectors.values)):
        found = System(kind(backend), values[700:], 30).score_trials(trials, vectors, tests)
        np.testing.assert_allclose(found, expected, atol=1e-4)
