# How should a pretrained DINOv2 or ConvNeXt be fine-tuned to segment a data set? For GPUs.
name: foundation
pipeline: segmentation
data: {format: manifest}
objective: val/miou
budget: {trials: 40, epochs: 45}
search:
  start:
    - backbone: vit_base_patch14_dinov2.lvd142m
      learning_rate: 1e-3
      backbone_rate: 0.05
      layer_decay: 0.8
      weight_decay: 0.05
      ema: 0.999
      sampler: uniform
      augmentation: {scale: 1.5, rotation: 10}
params:
  backbone:
    choice:
      - vit_base_patch14_dinov2.lvd142m
      - vit_small_patch14_dinov2.lvd142m
      - convnext_tiny.fb_in22k
  resolution: 672
  head: {choice: [segformer, {name: upernet, width: 256}]}
  loss:
    name: sum
    terms:
      - loss: {name: cross_entropy, balance: {uniform: [0, 0.6]}}
      - loss: {choice: [lovasz, dice]}
        weight: {loguniform: [0.3, 3]}
  sampler: {choice: [uniform, {name: repeat_factor, threshold: {uniform: [0.1, 0.7]}}]}
  batch_size: 8
  optimizer: adamw
  learning_rate: {loguniform: [2e-4, 3e-3]}
  backbone_rate: {loguniform: [0.01, 0.3]}
  layer_decay: {uniform: [0.7, 1]}
  weight_decay: {loguniform: [0.01, 0.3]}
  schedule: cosine
  warmup: 1
  ema: {choice: [0, 0.999]}
  augmentation:
    scale: {uniform: [1, 2]}
    rotation: {uniform: [0, 30]}
    brightness: 1.3
    contrast: 1.3
    saturation: 1.3
    hue: 0.03
