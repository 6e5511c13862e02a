# A Hydra script that logs to TensorBoard. It can resume from a folder, so its trials pause at rungs.
name: hydra
command: >
  python train.py train.epochs={epochs} train.seed={seed} train.checkpoints={checkpoint}
  hydra.run.dir={output}
arguments: hydra
metrics: {val/error: min}
budget: {trials: 6, epochs: 9}
params:
  optimizer: {lr: {loguniform: [1e-4, 1e-1]}}
  model: {width: {choice: [16, 64]}, activation: {choice: [ReLU, Tanh]}}
