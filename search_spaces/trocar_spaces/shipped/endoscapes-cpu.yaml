# Which head, loss and sampler suit a ResNet-18 on Endoscapes, within minutes on two cores?
name: endoscapes-cpu
pipeline: segmentation
data: {format: manifest, ignore: [7, 255]}
objective: val/miou
budget: {trials: 12, epochs: 9}
resources: {gpus: 0, cpus: 1}
search:
  early_stopping: true
  seed: 0
  first_rung: 1
  reduction: 3
  start:
    - learning_rate: 5e-4
      batch_size: 4
      head: {name: upernet, width: 48}
      loss: {name: sum, terms: [{loss: lovasz}, {loss: cross_entropy, weight: 0.5}]}
      sampler: uniform
params:
  backbone: resnet18
  output_stride: 32 # Dilation would cost several times as much.
  resolution: [160, 96]
  schedule: polynomial
  # Milder than the paper's, which is meant for 50 epochs.
  augmentation: {brightness: 1.2, contrast: 1.2, saturation: 1.2, hue: 0.02}
  batch_size: {choice: [4, 8]}
  learning_rate: {loguniform: [2e-4, 1e-3]}
  head:
    choice:
      - {name: upernet, width: 48}
      - {name: deeplabv3plus, width: 64}
  loss:
    choice:
      - lovasz
      - name: sum
        terms:
          - {loss: lovasz}
          - {loss: cross_entropy, weight: {uniform: [0.1, 1.0]}}
  sampler:
    choice:
      - uniform
      # The rarest class is in a third of the frames, so a lower threshold repeats nothing.
      - {name: repeat_factor, threshold: {uniform: [0.4, 0.7]}}
      - adaptive
