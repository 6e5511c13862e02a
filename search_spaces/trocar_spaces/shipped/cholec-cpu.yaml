# On two cores: which extractor and smoothing carry reports over to a new cholecystectomy video?
name: cholec-cpu
pipeline: reports
data:
  format: frames
  source: {train: [68, 74], val: [70]}
  # Five videos leave none for a test split, so no winner here can pass the gate against a champion.
  target: {train: [73], val: [75]}
objective: val/target/cider
budget: {trials: 24, epochs: 16}
resources: {cpus: 1}
search:
  # Scores swing for three epochs, and a long warm-up takes four to catch up.
  first_rung: 4
  reduction: 2
  start: [{extractor: {method: frozen}, captioner: {layers: 2}}]
params:
  extractor:
    backbone: resnet18.tv_in1k
    weights: imagenet
    crop_size: 112
    crops_per_class: 80
    learning_rate: 0.003
    momentum: 0.9
    variant:
      choice:
        - {name: frozen, method: frozen}
        - name: CICL
          method: incremental
          loss: cross_entropy
          label_smoothing: 0.1
          cbs: {sigma: 0.5}
          augment: true
          epochs: 3
          balanced_epochs: 1
          memory: 25
  captioner:
    width: 128
    layers: {int: [1, 3]}
    heads: 4
    feed_forward: 256
    memory_slots: 8
    feature_dropout: {choice: [0.0, 0.3]}
    cbs: {decay: {uniform: [0.7, 0.98]}}
    label_smoothing: {uniform: [0.0, 0.2]}
    epochs: 10
    batch_size: 25
    learning_rate: 0.001
    warmup: 50
  adaptation:
    batch_size: 16
    learning_rate: {loguniform: [2.0e-4, 2.0e-3]}
    warmup: {choice: [20, 100]}
  decoding:
    beam_size: {choice: [1, 3, 5]}
