# The methods to compare. Each row changes `config` by `common`, then by its own keys.
config: conf/demo.yaml
common:
  protonet: {enabled: false}
  relation: {enabled: false}
  backend: {lda_dim: 100, chunks: 3000, systems: [cosine, plda]}
  train:
    network: {dense: [128], output: normalised}
    batch: {chunk_frames: [100, 100]}
    epochs: 100
    steps: 1000
    validations: 1
rows:
  TDNN, AAM-softmax: {train: {batch: &chunks {size: 48}}}
  softmax: {train: {batch: *chunks, loss: {name: softmax}}}
  AM-softmax: {train: {batch: *chunks, loss: {name: am-softmax}}}
  prototypical:
    train: {batch: &groups {speakers: [24, 24], chunks: 2}, loss: {name: prototypical}, network: {output: linear}}
  angular prototypical: {train: {batch: *groups, loss: {name: angular-prototypical}}}
  GE2E: {train: {batch: *groups, loss: {name: ge2e}}}
  softmax and angular prototypical: {train: {batch: *groups, loss: {name: softmax-prototypical}}}
  triplet: {train: {batch: *groups, loss: {name: triplet}}}
  AAM-softmax, then hard triplets:
    train: {batch: *chunks, steps: 800}
    finetune: {batch: *groups, loss: {name: hard-triplet}, steps: 100, learning_rate: 0.0003}
  attentive pooling: {train: {batch: *chunks, network: {pooling: attentive}}}
  ECAPA, 64 channels: {train: {batch: *chunks, network: {encoder: ecapa, channels: 64}}}
  ResNet-34, 8 channels: {train: {batch: *chunks, network: {encoder: resnet34, channels: 8, output: linear}}}
  ResCNN, 8 channels: {train: {batch: *chunks, network: {encoder: rescnn, channels: 8, output: unit}}}
