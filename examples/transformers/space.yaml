# A command that runs Transformers' Trainer. Its trials pause at rungs.
name: transformers
command: python train.py --epochs {epochs} --seed {seed} --checkpoint {checkpoint} --output {output}
metrics: {eval_accuracy: max, eval_loss: min}
budget: {trials: 6, epochs: 9}
params:
  learning-rate: {loguniform: [1e-4, 3e-2]}
  weight-decay: {uniform: [0, 0.1]}
