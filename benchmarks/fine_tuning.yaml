# What does each addition to the paper's way of training gain, when a small backbone is fine-tuned?
name: fine-tuning
pipeline: segmentation
data: {format: manifest, ignore: [7, 255]}
objective: val/miou
budget: {epochs: 6}
resources: {gpus: 0, cpus: 1}
params:
  backbone: convnext_atto.d2_in1k
  resolution: [288, 160]
  head: {name: segformer, width: 64}
  loss: cross_entropy
  loss_resolution: head
  sampler: uniform
  learning_rate: 5e-4
  variant:
    grid:
      - {name: reference}
      - {name: adamw, optimizer: adamw, weight_decay: 0.05}
      - {name: sgd, optimizer: sgd, learning_rate: 0.01}
      - {name: backbone_rate, backbone_rate: 0.2}
      - {name: layer_decay, layer_decay: 0.8}
      - {name: freeze, freeze: 0.5}
      - {name: cosine, schedule: cosine, warmup: 0.5}
      - {name: ema, ema: 0.95}
      - {name: scale_and_crop, augmentation: {scale: 1.25, crop: 0.8}}
      - {name: rotation, augmentation: {rotation: 15}}
      - {name: dice, loss: {name: sum, terms: [{loss: cross_entropy}, {loss: dice}]}}
      - {name: balance, loss: {name: cross_entropy, balance: 0.3}}
