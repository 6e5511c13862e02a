segmentation:
  data: [format, root, ignore, seed, nsd_tolerance, task, splits, blacklist, relabelled]
  params: [backbone, weights, normalization, freeze, output_stride, neck, head, resolution,
    pad_to, loss, loss_resolution, sampler, batch_size, optimizer, learning_rate, backbone_rate,
    layer_decay, weight_decay, schedule, warmup, ema, augmentation, cpu_precision]
  params.normalization: [mean, std]
  params.neck: [width, dropout]
  params.augmentation: [flip, blur, brightness, contrast, saturation, hue, scale, crop, rotation]
reports:
  data: [format, root, table, source, target, instruments, boxes, fps, synthetic_frames, official_meteor]
  params: [regions, extractor, captioner, adaptation, decoding, cpu_precision]
  params.regions: [name, backbone, weights, normalization, resolution, top_patches, dropout,
    word_weight]
  params.regions.normalization: [mean, std]
  params.extractor: [method, loss, backbone, weights, normalization, stem, zero_init_last, crop_size,
    epochs, batch_size, learning_rate, momentum, weight_decay, crops_per_class, augment, label_smoothing,
    supcon_temperature, cbs, restart_cbs, memory, balanced_epochs, distillation, distillation_weight,
    distillation_temperature]
  params.extractor.normalization: [mean, std]
  params.extractor.cbs: [enabled, sigma, decay, interval]
  params.captioner: [architecture, width, layers, heads, feed_forward, memory_slots, max_regions,
    drop_regions, dropout, feature_dropout, cbs, label_smoothing, epochs, batch_size, learning_rate,
    warmup, adversary, adversary_weight]
  params.captioner.cbs: [enabled, sigma, decay, interval]
  params.adaptation: [method, shots, replay, label_smoothing, batch_size, learning_rate, warmup]
  params.decoding: [beam_size, max_length, neighbours]
