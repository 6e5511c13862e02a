# On synthetic frames, with no download: do smoothing and the adaptation's rate change the captions?
name: demo-reports
pipeline: reports
data: {format: synthetic}
objective: val/target/cider
budget: {trials: 6, epochs: 9}
resources: {cpus: 1}
search: {first_rung: 3, reduction: 3}
params:
  extractor:
    backbone: test_resnet  # timm's smallest
    stem: standard
    crop_size: 32
    method: incremental
    loss: cross_entropy
    label_smoothing: 0.1
    cbs: {sigma: 0.6}
    epochs: 4
    balanced_epochs: 1
    learning_rate: 0.02
  captioner:
    width: 64
    layers: 1
    heads: 4
    feed_forward: 128
    memory_slots: 4
    cbs: {decay: {choice: [0.7, 0.9]}}
    label_smoothing: {choice: [0.0, 0.1]}
    epochs: 10
    batch_size: 16
    learning_rate: 0.003
    warmup: 20
  adaptation:
    batch_size: 16
    learning_rate: {loguniform: [3.0e-4, 5.0e-3]}
    warmup: 10
  decoding: {beam_size: 3}
