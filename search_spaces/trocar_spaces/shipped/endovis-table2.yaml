# Xu et al.'s table 2: what do CBS and SupCon each add to class-incremental learning?
#
# These are the few-shot scores. For the source domain's, add
#   name=endovis-table2-source objective=val/source/cider budget.epochs=50
name: endovis-table2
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
      - name: CI
        extractor: {loss: cross_entropy, cbs: false}
        captioner: {cbs: false, label_smoothing: 0.0}
      - name: CI+CBS
        extractor: {loss: cross_entropy, cbs: true}
        captioner: {cbs: false, label_smoothing: 0.0}
      - name: DANN
        extractor: {method: plain, loss: cross_entropy, cbs: false}
        captioner: {cbs: false, label_smoothing: 0.0, adversary: dann}
      - name: CI+SupCon
        extractor: {loss: supcon, cbs: false}
        captioner: {cbs: false, label_smoothing: 0.0}
