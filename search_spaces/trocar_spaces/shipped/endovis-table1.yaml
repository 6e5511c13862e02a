# Xu et al.'s table 1: do CICL and CISC beat the baselines on the target domain?
#
# These are the few-shot scores. For the source domain's, add
#   name=endovis-table1-source objective=val/source/cider budget.epochs=50
# and for the one-shot rows
#   name=endovis-table1-one-shot params.adaptation.shots=one
name: endovis-table1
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
  adaptation: {shots: few}
  variant:
    grid:
      - name: Res, X-LAN
        extractor: {method: plain, loss: cross_entropy, cbs: false}
        captioner: {architecture: xlan, cbs: false, label_smoothing: 0.0}
      - name: Res, M2T (direct)
        extractor: {method: plain, loss: cross_entropy, cbs: false}
        captioner: {cbs: false, label_smoothing: 0.0}
        adaptation: {method: direct}
      - name: Res, M2T
        extractor: {method: plain, loss: cross_entropy, cbs: false}
        captioner: {cbs: false, label_smoothing: 0.0}
      - name: Res, M2T+DANN
        extractor: {method: plain, loss: cross_entropy, cbs: false}
        captioner: {cbs: false, label_smoothing: 0.0, adversary: dann}
      - name: Res, Xu et al.
        extractor: {method: plain, loss: cross_entropy, cbs: false, label_smoothing: 0.1}
        captioner: {cbs: false, label_smoothing: 0.1, adversary: xu}
      - name: Res+CI, M2T
        extractor: {loss: cross_entropy, cbs: false}
        captioner: {cbs: false, label_smoothing: 0.0}
      - name: Res+CICL, M2T+CL
        extractor: {loss: cross_entropy, label_smoothing: 0.1}
        captioner: {cbs: true, label_smoothing: 0.1}
      - name: Res+CISC, M2T+CL
        extractor: {loss: supcon}
        captioner: {cbs: true, label_smoothing: 0.1}
