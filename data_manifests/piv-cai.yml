name: piv-cai
title: PIV dataset of Cai et al.
protocol: piv
source: Cai et al. 2019
url: https://github.com/shengzesnail/PIV_dataset
terms: Research use only.
size: [256, 256]
id: "{stem}_{frame:05d}"
names: ["{stem}_{frame}"]
breakdown: [flow_type]
window_vectors: true
files:
  flow: "{flow_type}/{stem}_{frame:05d}_flow.flo"
  image1: "{flow_type}/{stem}_{frame:05d}_img1.tif"
  image2: "{flow_type}/{stem}_{frame:05d}_img2.tif"
default: [test, all]
splits:
  train: {folders: [PIV-genImages/data, data, .], list: FlowData_train.list, pairs: 13200, training: true}
  test: {folders: [PIV-genImages/data, data, .], list: FlowData_test.list, pairs: 450}
  all: {folders: [PIV-genImages/data, data, .], pairs: 13650, training: true}
