# Does the paper's recipe beat cross-entropy on CaDIS's own splits? Table 3 of Pissas et al.
# The paper quotes its cross-entropy rows from CaDIS's authors; here they train like the others.
name: cadis-table3
pipeline: segmentation
data: {format: cadis, task: 2, splits: original}
objective: val/miou
budget: {epochs: 50}
search: {early_stopping: false, seed: 0}
params:
  variant:
    grid:
      - name: DLv3+ CE
        backbone: resnet50
        head: deeplabv3plus
        loss: cross_entropy
        sampler: uniform
      - name: DLv3+ Lovász RF
        backbone: resnet50
        head: deeplabv3plus
        loss: lovasz
        sampler: repeat_factor
      - name: UPN CE
        backbone: resnet34
        head: upernet
        loss: cross_entropy
        sampler: uniform
      - name: UPN Lovász RF
        backbone: resnet34
        head: upernet
        loss: lovasz
        sampler: repeat_factor
      - name: HRNetV2 CE
        backbone: hrnet_w48
        head: hrnetv2
        loss: cross_entropy
        sampler: uniform
      - name: OCR Lovász RF
        backbone: resnet50
        head: ocr
        loss: lovasz
        sampler: repeat_factor
