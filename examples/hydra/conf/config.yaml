model:
  width: 64
  activation: ReLU
optimizer:
  _target_: torch.optim.Adam
  lr: 0.01
train:
  epochs: 9
  batch_size: 8
  seed: 0
  checkpoints: ${hydra:runtime.output_dir}
