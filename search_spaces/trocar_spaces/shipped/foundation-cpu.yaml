# Which head on a frozen DINOv2 segments a data set best, within half an hour on two cores?
name: foundation-cpu
pipeline: segmentation
data: {format: manifest}
objective: val/miou
budget: {trials: 40, epochs: 9, hours: 0.43}
resources: {gpus: 0, cpus: 1}
search:
  start:
    - learning_rate: 2e-3
      weight_decay: 0.05
      ema: 0.99
      neck: {dropout: 0.1}
      sampler: uniform
      loss: {name: sum, terms: [{loss: {name: cross_entropy, balance: 0.2}}, {loss: lovasz}]}
params:
  backbone: vit_base_patch14_dinov2.lvd142m
  freeze: true
  resolution: 448
  augmentation: {blur: 0, brightness: 1, contrast: 1, saturation: 1, hue: 0}
  # The widths are fixed, so that a later sweep can start from this one's winner.
  neck: {width: 128, dropout: {uniform: [0, 0.5]}}
  head: {name: segformer, width: 64}
  loss_resolution: head
  loss:
    name: sum
    terms:
      - loss: {name: cross_entropy, balance: {uniform: [0, 0.6]}}
      - loss: {choice: [lovasz, dice]}
        weight: {loguniform: [0.3, 3]}
  sampler: {choice: [uniform, {name: repeat_factor, threshold: {uniform: [0.1, 0.7]}}]}
  batch_size: 4
  optimizer: adamw
  learning_rate: {loguniform: [5e-4, 1e-2]}
  weight_decay: {loguniform: [0.01, 1]}
  schedule: cosine
  warmup: 0.5
  ema: {choice: [0, 0.99]}
