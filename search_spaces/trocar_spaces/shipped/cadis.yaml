# Which backbone, head, loss, sampler and schedule segment CaDIS best? For GPUs.
name: cadis
pipeline: segmentation
data: {format: cadis, task: 2}
objective: val/miou
budget: {trials: 60, epochs: 50}
search:
  early_stopping: true
  seed: 0
  first_rung: 5
  reduction: 3
  start: # The paper's recipe with each of its heads.
    - {backbone: resnet50, head: ocr}
    - {backbone: resnet34, head: upernet}
    - {backbone: resnet50, head: deeplabv3plus}
confirm: {finalists: 3, seeds: 3}
params:
  batch_size: 8
  learning_rate: {loguniform: [2e-5, 5e-4]}
  backbone: {choice: [resnet34, resnet50, resnet101, resnext50_32x4d]}
  head: {choice: [ocr, upernet, deeplabv3plus]}
  loss:
    choice:
      - lovasz
      - {name: cross_entropy, label_smoothing: {uniform: [0.0, 0.2]}}
      - {name: ohem, threshold: {uniform: [0.5, 0.9]}}
      - name: sum
        terms:
          - {loss: lovasz}
          - {loss: cross_entropy, weight: {loguniform: [0.1, 2.0]}}
  sampler:
    choice:
      - uniform
      - {name: repeat_factor, threshold: {uniform: [0.05, 0.3]}}
      - {name: adaptive, smoothing: {loguniform: [0.02, 0.5]}, candidates: {int: [4, 20]}}
  schedule:
    choice:
      - {name: exponential, decay: {uniform: [0.93, 0.995]}}
      - polynomial
