# Xu et al.'s table 4: does label smoothing calibrate the captioner?
#
# These are the few-shot scores. For the source domain's, add
#   name=endovis-table4-source objective=val/source/cider budget.epochs=50
name: endovis-table4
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
      - name: Res+CICL, LS
        extractor: {loss: cross_entropy, label_smoothing: 0.1}
        captioner: {cbs: true, label_smoothing: 0.1}
      - name: Res+CICL
        extractor: {loss: cross_entropy, label_smoothing: 0.1}
        captioner: {cbs: true, label_smoothing: 0.0}
      - name: Res+CISC, LS
        extractor: {loss: supcon}
        captioner: {cbs: true, label_smoothing: 0.1}
      - name: Res+CISC
        extractor: {loss: supcon}
        captioner: {cbs: true, label_smoothing: 0.0}
