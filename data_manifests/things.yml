# The layout follows UniMatch's and torchvision's loaders; no file of the release was available.
name: things
title: FlyingThings3D
protocol: general
source: Mayer et al. 2016
url: https://lmb.informatik.uni-freiburg.de/resources/datasets/SceneFlowDatasets.en.html
terms: See the dataset's site.
id: "{pass}/{letter}/{number}/into_{direction}/{camera}/{frame:04d}"
names:
  - "{pass}/{letter}/{number}/into_{direction}/{camera}/{frame}"
  - "{pass}/{split}/{letter}/{number}/into_{direction}/{camera}/OpticalFlowInto{direction}_{frame}_{camera:.1}"
  - "{pass}/{letter}/{number}/into_{direction}/{camera}/OpticalFlowInto{direction}_{frame}_{camera:.1}"
  - "frames_{pass}pass/{split}/{letter}/{number}/{camera}/{frame}"
  - "frames_{pass}pass_webp/{split}/{letter}/{number}/{camera}/{frame}"
  - "{letter}/{number}/into_{direction}/{camera}/OpticalFlowInto{direction}_{frame}_{camera:.1}"
  - "{letter}/{number}/into_{direction}/{camera}/{frame}"
  - "{letter}/{number}/{camera}/{frame}"
values: {pass: [clean, final], direction: [future, past], camera: [left, right]}
backward: {direction: past}
spare_truths: true
apart: pass
derived_labels: {sequence: "{letter}/{number}"}
sequence: sequence
max_speed: 400
pooled: [all]
speed_bands: [10, 40]
# ptlflow's limit of 1,000 px is exclusive, so this is the float32 value just below it.
convention_max_component: {ptlflow: 999.99994}
files:
  flow: "optical_flow/{split}/{letter}/{number}/into_{direction}/{camera}/OpticalFlowInto{direction}_{frame:04d}_{camera:.1}.pfm"
  image1:
    - "frames_{pass}pass/{split}/{letter}/{number}/{camera}/{frame:04d}.png"
    - "frames_{pass}pass_webp/{split}/{letter}/{number}/{camera}/{frame:04d}.webp"
  image2:
    - "frames_{pass}pass/{split}/{letter}/{number}/{camera}/{next:04d}.png"
    - "frames_{pass}pass_webp/{split}/{letter}/{number}/{camera}/{next:04d}.webp"
default: [test]
splits:
  train: {folders: [TRAIN], pairs: 161208, confirmed: false, training: true}
  test: {folders: [TEST], pairs: 31464}
  val:  # UniMatch's
    folders: [TEST]
    values: {camera: [left]}
    pick: {of: 7866, first: 7168, every: 7, by: direction}
    pairs: 2048
