# A function that runs a Lightning trainer. Its trials pause at rungs.
name: lightning
pipeline: rings:train
metrics: {val_accuracy: max, train_loss: min}
budget: {trials: 6, epochs: 9}
params:
  learning_rate: {loguniform: [1e-4, 1e-1]}
  width: {choice: [8, 32]}
