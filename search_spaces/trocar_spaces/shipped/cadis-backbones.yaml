# Does a larger backbone help UPerNet on CaDIS? The backbone study of Pissas et al.
# Set data.blacklist to the authors' table.
name: cadis-backbones
pipeline: segmentation
data: {format: cadis, task: 2, splits: merged}
objective: val/miou
budget: {epochs: 50}
search: {early_stopping: false, seed: 0}
params:
  backbone:
    grid:
      - resnet34
      - resnet50
      - wide_resnet50_2
      - wide_resnet101_2
      - resnext50_32x4d
      - resnext101_32x8d
  head: upernet
  loss: lovasz
  sampler: uniform
  augmentation: {flip: 0, blur: 0, brightness: 1, contrast: 1, saturation: 1, hue: 0}
