# Xu et al.'s table 3: does 1D CBS in the captioner help on the target domain?
#
# These are the few-shot scores. For the source domain's, add
#   name=endovis-table3-source objective=val/source/cider budget.epochs=50
name: endovis-table3
pipeline: reports
data:
  format: frames
  source:
    train: [2, 3, 4, 6, 7, 9, 10, 11, 12, 14, 15]
    val: [1, 5, 16]
  target:
    train: [14, 15, 16, 17, 18, 19, 21, 22]
    val: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 20, 23]
objective: val/target/cider
budget: {epochs: 100}
search: {early_stopping: false}
params:
  variant:
    grid:
      - name: Res
        extractor: {method: plain, loss: cross_entropy, cbs: false}
        captioner: {cbs: false, label_smoothing: 0.0}
      - name: Res+CICL, 1D CBS
        extractor: {loss: cross_entropy, label_smoothing: 0.1}
        captioner: {cbs: true, label_smoothing: 0.0}
      - name: Res+CICL
        extractor: {loss: cross_entropy, label_smoothing: 0.1}
        captioner: {cbs: false, label_smoothing: 0.0}
      - name: Res+CISC, 1D CBS
        extractor: {loss: supcon}
        captioner: {cbs: true, label_smoothing: 0.0}
      - name: Res+CISC
        extractor: {loss: supcon}
        captioner: {cbs: false, label_smoothing: 0.0}
