"""Kill the recipe at seeded moments spread over all its stages, and check that it ends with the same scores.

. ./path.sh && "$PYSPK_PYTHON" tests/crash_check.py DIR [KILLS]
"""

import os
import random
import signal
import subprocess
import sys
import time
from itertools import pairwise
from pathlib import Path

from pyspk.data.demo import make_demo
from pyspk.util.files import locked

ROOT = Path(__file__).resolve().parent.parent


def start(folder, name):
    data = ["--train-data", folder / "corpus/train", "--test-data", folder / "corpus/test"]
    command = [ROOT / "run.sh", "--config", ROOT / "tests/tiny.yaml", "--work-dir", folder / name, *data]
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, start_new_session=True
    )


def started_stages(process):
    for line in process.stdout:
        assert not line.startswith(("Error", "Traceback")), line
        if line.startswith("Stage "):
            yield int(line[6])


def scores(work):
    return {path.relative_to(work): path.read_bytes() for path in work.glob("exp/*/scores_*")}


def main(folder, kills):
    make_demo(folder / "corpus", train_speakers=16, test_speakers=6)
    times = [time.monotonic() for _ in started_stages(start(folder, "whole"))] + [time.monotonic()]
    lengths, rng, landed = [end - begin for begin, end in pairwise(times)], random.Random(0), []
    for target in (8 * number // kills for number in range(kills)):
        process = start(folder, "killed")
        if (stage := next((s for s in started_stages(process) if s >= target), None)) is not None:
            time.sleep(rng.uniform(0, 0.75) * lengths[stage])
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                landed.append(max([stage, *started_stages(process)]))
        process.wait()
        with locked(folder / "killed/exp/.lock"):
            pass
    last = start(folder, "killed")
    list(started_stages(last))
    assert last.wait() == 0 and scores(folder / "killed") == scores(folder / "whole") != {}
    print(f"Killed {len(landed)} times, in stages {landed}; the score files are identical.")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute(), int(sys.argv[2]) if sys.argv[2:] else 20)
