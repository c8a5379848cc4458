# The layout follows ptlflow's loader; no file of the release was available.
name: viper
title: VIPER
protocol: general
source: Richter et al. 2017
url: https://playing-for-benchmarks.org
terms: See the dataset's site.
id: "{sequence}/{sequence}_{frame:05d}"
names: ["{sequence}/{sequence}_{frame}", "{sequence}_{frame}"]
sequence: sequence
needs_frames: true
max_component: 512
headline: [wauc, epe, fl]
files:
  flow: flow/{sequence}/{sequence}_{frame:05d}.npz
  image1: ["img/{sequence}/{sequence}_{frame:05d}.png", "img/{sequence}/{sequence}_{frame:05d}.jpg"]
  image2: ["img/{sequence}/{sequence}_{next:05d}.png", "img/{sequence}/{sequence}_{next:05d}.jpg"]
default: [val]
splits:
  train: {folders: [train], confirmed: false, training: true}
  val: {folders: [val], confirmed: false}
