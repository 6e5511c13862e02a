# On two cores and without boxes: which captioner on a frozen DINOv2 reports on a new video best?
name: cholec-frames-cpu
pipeline: reports
data:
  format: frames
  boxes: false
  instruments: [bipolar, clipper, grasper, hook, irrigator, scissors]
  source: {train: [68, 74], val: [70]}
  target: {train: [73], val: [75]}
objective: val/target/cider
budget: {trials: 36, epochs: 12, hours: 0.43}
resources: {cpus: 1}
search: {first_rung: 4}
params:
  regions:
    name: patches
    backbone: vit_small_patch14_dinov2.lvd142m
    resolution: [392, 224]
    top_patches: {choice: [2, 4, 8, 16, 32]}
    dropout: {uniform: [0.1, 0.6]}
    word_weight: {loguniform: [0.3, 3]}
  captioner:
    width: 128
    layers: 1
    heads: 4
    feed_forward: 256
    memory_slots: 8
    cbs: {decay: {uniform: [0.7, 0.98]}}
    label_smoothing: {uniform: [0, 0.2]}
    epochs: 4
    batch_size: 16
    learning_rate: {loguniform: [7e-4, 4e-3]}
    warmup: 40
  adaptation:
    replay: {uniform: [0, 3]}
    batch_size: 16
    learning_rate: {loguniform: [4e-4, 4e-3]}
    warmup: 20
  decoding:
    beam_size: 3
    max_length: 24
    neighbours: {loguniform: [0.25, 1]}
