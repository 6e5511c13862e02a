# Does a Dice loss beat Lovász on the synthetic scenes?
name: dice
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
      - {name: "my_losses:Dice", smoothing: {loguniform: [0.1, 10]}}
