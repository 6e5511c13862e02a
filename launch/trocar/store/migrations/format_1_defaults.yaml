# The built-in pipelines' defaults in the release that wrote format-1 records. Never change a value.
# A later parameter has the value that gives that release's behaviour, as zero_init_last does.
SegmentationParams:
- given: {}
  resolved:
    backbone: resnet50
    weights: imagenet
    output_stride: null
    normalization: timm
    neck: null
    pad_to: 32
    cpu_precision: fp32
    head: {name: ocr, width: 512, auxiliary_weight: 0.4}
    resolution: null
    loss: {name: lovasz}
    sampler: {name: repeat_factor, threshold: 0.15}
    batch_size: 8
    learning_rate: 0.0001
    schedule:
      name: exponential
      decay: 0.98
      restarts: []
      restart_factor: 0.65
    augmentation: {flip: 0.5, blur: 0.05, brightness: 1.5, contrast: 1.5, saturation: 1.5, hue: 0.05}
- given: {head: upernet}
  resolved:
    head: {name: upernet, width: 512}
- given: {head: deeplabv3plus}
  resolved:
    head: {name: deeplabv3plus, width: 256}
- given: {head: hrnetv2}
  resolved:
    head: {name: hrnetv2, width: null}
- given: {loss: cross_entropy}
  resolved:
    loss: {name: cross_entropy, label_smoothing: 0.0}
- given: {loss: ohem}
  resolved:
    loss: {name: ohem, threshold: 0.7, min_kept: 0.024}
- given:
    loss:
      name: sum
      terms:
      - {loss: lovasz}
  resolved:
    loss:
      name: sum
      terms:
      - loss: {name: lovasz}
        weight: 1.0
- given: {sampler: adaptive}
  resolved:
    sampler: {name: adaptive, smoothing: 0.1, candidates: 10}
- given: {schedule: polynomial}
  resolved:
    schedule:
      name: polynomial
      power: 0.9
      restarts: []
      restart_factor: 0.65
ReportsParams:
- given: {}
  resolved:
    extractor:
      method: incremental
      loss: supcon
      backbone: resnet18
      weights: none
      stem: auto
      crop_size: 224
      epochs: 50
      batch_size: 20
      learning_rate: 0.001
      momentum: 0.6
      weight_decay: 0.0001
      crops_per_class: null
      augment: false
      label_smoothing: 0.0
      supcon_temperature: 0.07
      cbs: {enabled: true, sigma: 1.0, decay: 0.9, interval: 2}
      restart_cbs: false
      memory: 50
      balanced_epochs: 15
      distillation: soft
      distillation_weight: 0.5
      distillation_temperature: 3.0
      zero_init_last: true
    captioner:
      architecture: meshed_memory
      width: 512
      layers: 3
      heads: 8
      feed_forward: 512
      memory_slots: 40
      max_regions: 6
      dropout: 0.1
      feature_dropout: 0.0
      cbs: {enabled: true, sigma: 1.0, decay: 0.9, interval: 2}
      label_smoothing: 0.1
      epochs: 50
      batch_size: 50
      learning_rate: 0.000442
      warmup: 10000
      adversary: none
      adversary_weight: 0.1
    adaptation: {method: fine_tune, shots: few, label_smoothing: null, batch_size: 6, learning_rate: 0.000442,
      warmup: 10000}
    decoding: {beam_size: 5, max_length: 20}
    cpu_precision: fp32
- given:
    captioner: {architecture: xlan}
  resolved:
    captioner: {architecture: xlan, width: 1024, layers: 4, dropout: 0.5}
