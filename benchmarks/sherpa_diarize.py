"""python sherpa_diarize.py SEGMENTATION.onnx EMBEDDING.onnx FOLDER OUT.rttm diarizes with sherpa-onnx on one thread."""

import sys
from pathlib import Path

import sherpa_onnx
import soundfile

# Its default of 0.5 finds far too many speakers with CAM++.
THRESHOLD = 0.7

segmentation, embedding, folder, out = sys.argv[1:]
network = sherpa_onnx.OfflineSpeakerSegmentationPyannoteModelConfig(model=segmentation)
diarizer = sherpa_onnx.OfflineSpeakerDiarization(
    sherpa_onnx.OfflineSpeakerDiarizationConfig(
        segmentation=sherpa_onnx.OfflineSpeakerSegmentationModelConfig(pyannote=network, num_threads=1),
        embedding=sherpa_onnx.SpeakerEmbeddingExtractorConfig(model=embedding, num_threads=1),
        clustering=sherpa_onnx.FastClusteringConfig(threshold=THRESHOLD),
    )
)
with Path(out).open("w") as rttm:
    for path in sorted(Path(folder).glob("*.wav")):
        for turn in diarizer.process(soundfile.read(path, dtype="float32")[0]).sort_by_start_time():
            times = f"{turn.start:.3f} {turn.end - turn.start:.3f}"
            print(f"SPEAKER {path.stem} 1 {times} <NA> <NA> {turn.speaker} <NA> <NA>", file=rttm)
