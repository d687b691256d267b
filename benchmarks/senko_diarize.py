"""python senko_diarize.py FOLDER OUT.rttm diarizes with senko, by its defaults for a CPU and without its warm-up."""

import sys
from pathlib import Path

import senko

diarizer = senko.Diarizer(device="cpu", warmup=False)
with Path(sys.argv[2]).open("w") as rttm:
    for path in sorted(Path(sys.argv[1]).glob("*.wav")):
        result = diarizer.diarize(str(path))
        for turn in result["merged_segments"] if result else []:
            start, seconds = turn["start"], turn["end"] - turn["start"]
            print(f"SPEAKER {path.stem} 1 {start:.3f} {seconds:.3f} <NA> <NA> {turn['speaker']} <NA> <NA>", file=rttm)
