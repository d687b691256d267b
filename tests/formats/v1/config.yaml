egs: {dtype: float16}
train:
  network: {encoder: xvector-small, layers: [[6, 3, 1], [8, 1, 1]], dense: [6], output: linear}
  batch: {size: 8, chunk_frames: [30, 40]}
  optimiser: sgd
  precision: fp32
  epochs: 100
  steps: 20
  validations: 2
