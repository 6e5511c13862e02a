# What the built-in pipelines did under formats 1 and 2, where today's defaults do otherwise.
# Never change a value.
SegmentationParams:
- given: {}
  resolved: {normalization: timm_or_endovit}
ReportsParams:
- given: {}
  resolved:
    extractor: {normalization: timm}
    captioner: {max_regions: 6, drop_regions: true}
- given: {regions: patches}
  resolved:
    regions: {name: patches, normalization: timm}
