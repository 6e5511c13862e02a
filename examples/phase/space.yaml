# Which learning rate and weight decay suit the phase classifier?
name: phase
pipeline: phase:Phase
objective: val/accuracy
budget: {trials: 12, epochs: 9}
confirm: {finalists: 2, seeds: 3}
params:
  learning_rate: {loguniform: [1e-3, 1]}
  weight_decay: {choice: [0, 1e-3, 1e-1]}
