# The layout follows the authors' loaders; no file of the release was available to confirm it.
name: mhof
title: Multi-Human Optical Flow
protocol: human
source: Ranjan et al. 2019
url: https://humanflow.is.tue.mpg.de
terms: Needs registration, and may not be redistributed.
size: [640, 640]
id: "{sequence:d}/{frame:05d}"
names: ["{sequence}/{frame}"]
sequence: sequence
clip: 10
files:
  flow: "{sequence:d}/flow/{frame:05d}.flo"
  image1: "{sequence:d}/composition/{frame:05d}.png"
  image2: "{sequence:d}/composition/{next:05d}.png"
  parts: "{sequence:d}/segm_EXR/{frame:05d}.exr"
default: [test]
splits:
  train: {folders: [train], pairs: 86259, confirmed: false, training: true}
  val: {folders: [val, valid], pairs: 11817, confirmed: false}
  test: {folders: [test], pairs: 13236, confirmed: false}
