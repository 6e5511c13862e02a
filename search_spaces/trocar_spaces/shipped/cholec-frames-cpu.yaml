# On two cores and without boxes: which captioner on a frozen DINOv2 reports on a new video best?
name: cholec-frames-cpu
pipeline: reports
data:
  format: frames
  boxes: false
  instruments: [bipolar, clipper, grasper, hook, irrigator, scissors]
  source: {train: [68, 74], val: [70]}
  target: {train: [73], val: [75]}
objective: val/target/cider
budget: {trials: 24, epochs: 16, hours: 0.43}
resources: {cpus: 1}
params:
  regions:
    name: patches
