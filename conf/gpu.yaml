# For hundreds of hours from thousands of speakers, on a GPU: the method of cpu.yaml with a network of Kaldi's size.
# These settings have not been tuned on such data.
base: cpu.yaml
augment: {speeds: [], copies: 1, reverb: 1}

train:
  network: {encoder: xvector-kaldi, dense: [512]}
  batch: {size: 256, chunk_frames: [200, 200]}
  frame_step: 1
  learning_rate: 2.0e-3
  epochs: 10
  steps: null
  validations: 20
  tolerance: 0.1
  projection: {chunks: 200000}

protonet: &episodes {frame_step: 1, steps: 5000}
relation: *episodes
backend: {chunks: 200000, top: 300}
