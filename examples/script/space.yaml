command: python train.py --epochs {epochs}
metrics: {accuracy: {direction: max, pattern: 'Accuracy: (\d+)/'}}
params: {lr: {loguniform: [1e-3, 3]}, batch-size: {logint: [16, 128]}}
budget: {trials: 12, epochs: 9}
