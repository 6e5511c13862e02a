command: python train.py --max_epochs {epochs} --root {output}
metrics: {val_loss: min}
params: {lr: {loguniform: [1e-5, 1e-1]}}
