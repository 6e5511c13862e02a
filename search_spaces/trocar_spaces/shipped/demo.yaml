# Which head, loss and sampler segment synthetic scenes best? A minute on a CPU, with no download.
name: demo
pipeline: segmentation
data: {format: synthetic}
objective: val/miou
budget: {trials: 8, epochs: 9}
resources: {gpus: 0, cpus: 1}
search:
  early_stopping: true
  seed: 0
  first_rung: 1
  reduction: 3
  start: [{learning_rate: 1e-2, head: {name: upernet, width: 24}, loss: lovasz}]
params:
  backbone: test_resnet # timm's smallest ResNet
  weights: none
  output_stride: 32
  resolution: [96, 64]
  schedule: polynomial
  learning_rate: {loguniform: [1e-3, 2e-2]}
  head:
    choice:
      - {name: upernet, width: 24}
      - {name: deeplabv3plus, width: 24}
  loss:
    choice:
      - lovasz
      - cross_entropy
      - {name: ohem, threshold: {uniform: [0.5, 0.9]}}
  sampler:
    choice:
      - uniform
      - {name: repeat_factor, threshold: {uniform: [0.15, 0.6]}}
      - adaptive
