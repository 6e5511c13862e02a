# How much does oversampling help instruments and rare classes? Table 2 of Pissas et al.
# Set data.blacklist to the authors' table. The paper runs tasks 2 and 3.
name: cadis-table2
pipeline: segmentation
data: {format: cadis, task: 2, splits: merged}
objective: val/miou
budget: {epochs: 50}
search: {early_stopping: false, seed: 0}
params:
  variant:
    grid:
      - {name: OCR, backbone: resnet50, head: ocr}
      - {name: UPN, backbone: resnet34, head: upernet}
  loss: lovasz
  sampler: {grid: [uniform, adaptive, repeat_factor]}
