# Which extractor, smoothing and adaptation write the best reports on a new surgical domain?
name: endovis-reports
pipeline: reports
data:
  format: frames
  source:
    train: [2, 3, 4, 6, 7, 9, 10, 11, 12, 14, 15]
    val: [1, 5, 16]
  # The paper has no test split. To challenge a champion, move three or more of the target's
  # sequences from `val` to `test` before either model is searched for.
  target:
    train: [14, 15, 16, 17, 18, 19, 21, 22]
    val: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 20, 23]
objective: val/target/cider
budget: {trials: 120, epochs: 100}
search:
  # CBS and the paper's long warm-up make slow starters, so the first cut comes late.
  first_rung: 11
  reduction: 3
  start: [{}]  # the paper's recipe
confirm: {finalists: 3, seeds: 3}
params:
  # An extractor is by far the dearest stage, and trials share one only if all its values agree.
  extractor:
    variant:
      choice:
        - {name: CISC, loss: supcon}
        - {name: CISC with a softer contrast, loss: supcon, supcon_temperature: 0.2}
        - {name: CISC with a faster CBS decay, loss: supcon, cbs: {decay: 0.8, interval: 1}}
        - {name: CISC with more memory, loss: supcon, memory: 150, distillation_weight: 1.0}
        - {name: CISC from ImageNet, loss: supcon, weights: imagenet, cbs: {sigma: 0.5}}
        - {name: CICL, loss: cross_entropy, label_smoothing: 0.1}
        - name: CICL from ImageNet
          loss: cross_entropy
          weights: imagenet
          label_smoothing: 0.1
          distillation_temperature: 2.0
          cbs: {sigma: 0.5}
        - {name: frozen ImageNet, method: frozen, weights: imagenet}
  captioner:
    width: {choice: [256, 512]}
    layers: {int: [1, 3]}
    memory_slots: {choice: [0, 40]}
    cbs:
      choice:
        - enabled: true
          sigma: {uniform: [0.5, 2.0]}
          decay: {uniform: [0.7, 0.98]}
          interval: {int: [1, 5]}
        - enabled: false
    label_smoothing: {uniform: [0.0, 0.2]}
    learning_rate: {loguniform: [1.0e-4, 1.0e-3]}
    warmup: {choice: [300, 10000]}
    adversary: {choice: [none, dann, xu]}
  adaptation:
    learning_rate: {loguniform: [3.0e-5, 1.0e-3]}
    warmup: {choice: [100, 1000, 10000]}
  decoding:
    beam_size: {choice: [1, 3, 5]}
