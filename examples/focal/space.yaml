# Does a focal loss beat Lovász on the synthetic scenes?
name: focal
pipeline: segmentation
data: {format: synthetic}
objective: val/miou
budget: {trials: 4, epochs: 3}
params:
  backbone: test_resnet
  weights: none
  output_stride: 32
  resolution: [96, 64]
  head: {name: upernet, width: 24}
  learning_rate: 1e-2
  loss:
    choice:
      - lovasz
      - {name: "focal_loss:Focal", gamma: {uniform: [0.5, 3]}}
