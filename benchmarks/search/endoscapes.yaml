# The space of the recorded table. Every one of its configurations is trained.
pipeline: segmentation
data: {format: manifest, ignore: [7, 255]}
objective: val/miou
budget: {epochs: 9}
params:
  backbone: {choice: [resnet18.a1_in1k, vit_small_patch14_dinov2.lvd142m]}
  head: {choice: [{name: segformer, width: 64}, {name: upernet, width: 32}]}
  loss: {choice: [cross_entropy, lovasz]}
  sampler: {choice: [uniform, {name: repeat_factor, threshold: {choice: [0.2, 0.5]}}]}
  learning_rate: {choice: [3.0e-4, 3.0e-3, 3.0e-2]}
  schedule: {choice: [cosine, exponential]}
  freeze: true
  resolution: 224
  augmentation: {blur: 0, brightness: 1, contrast: 1, saturation: 1, hue: 0}
  neck: {width: 64}
  loss_resolution: head
  optimizer: adamw
  weight_decay: 0.05
  warmup: 0.5
