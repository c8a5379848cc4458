name: kitti2012
title: KITTI 2012
protocol: kitti2012
source: Geiger et al. 2012
url: https://www.cvlibs.net/datasets/kitti/eval_stereo_flow.php?benchmark=flow
terms: See the dataset's site.
id: "{frame:06d}_10"
names: ["{frame}_10"]
files:
  flow: flow_occ/{frame:06d}_10.png
  flow_noc: flow_noc/{frame:06d}_10.png
  image1: ["colored_0/{frame:06d}_10.png", "image_0/{frame:06d}_10.png"]
  image2: ["colored_0/{frame:06d}_11.png", "image_0/{frame:06d}_11.png"]
encoding: kitti
sparse: true
lookalikes: {kitti2015: [image_2, obj_map]}
submission: "{frame:06d}_10.png"
zipped: true
default: [training]
splits:
  training: {folders: [training], pairs: 194, training: true}
  testing: {folders: [testing, test], pairs: 195, truth: false}
