# How do loss, sampler and MoCo weights change each head's mIoU? Table 1 of Pissas et al.
# Set data.blacklist to the authors' table, and put MoCo v2's checkpoint in the working folder.
name: cadis-table1
pipeline: segmentation
data: {format: cadis, task: 2, splits: merged}
objective: val/miou
budget: {epochs: 50}
search: {early_stopping: false, seed: 0}
params:
  variant:
    grid:
      # Each head's cross-entropy and OHEM rows are taken to use repeat factors.
      - name: OCR CE RF
        backbone: resnet50
        head: ocr
        loss: cross_entropy
        sampler: repeat_factor
      - name: OCR OHEM RF
        backbone: resnet50
        head: ocr
        loss: ohem
        sampler: repeat_factor
      - name: OCR Lovász
        backbone: resnet50
        head: ocr
        loss: lovasz
        sampler: uniform
      - name: OCR Lovász RF
        backbone: resnet50
        head: ocr
        loss: lovasz
        sampler: repeat_factor
      - name: OCR Lovász RF MoCo
        backbone: resnet50
        weights: moco_v2_800ep_pretrain.pth.tar
        head: ocr
        loss: lovasz
        sampler: repeat_factor
      - name: OCR Lovász adaptive
        backbone: resnet50
        head: ocr
        loss: lovasz
        sampler: adaptive
      - name: UPN CE RF
        backbone: resnet34
        head: upernet
        loss: cross_entropy
        sampler: repeat_factor
      - name: UPN OHEM RF
        backbone: resnet34
        head: upernet
        loss: ohem
        sampler: repeat_factor
      - name: UPN Lovász
        backbone: resnet34
        head: upernet
        loss: lovasz
        sampler: uniform
      - name: UPN Lovász RF
        backbone: resnet34
        head: upernet
        loss: lovasz
        sampler: repeat_factor
      - name: UPN Lovász adaptive
        backbone: resnet34
        head: upernet
        loss: lovasz
        sampler: adaptive
      - name: DLv3+ Lovász RF
        backbone: resnet50
        head: deeplabv3plus
        loss: lovasz
        sampler: repeat_factor
      - name: DLv3+ Lovász RF MoCo
        backbone: resnet50
        weights: moco_v2_800ep_pretrain.pth.tar
        head: deeplabv3plus
        loss: lovasz
        sampler: repeat_factor
