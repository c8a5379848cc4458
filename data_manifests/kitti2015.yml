name: kitti2015
title: KITTI 2015
protocol: kitti2015
source: Menze and Geiger 2015
url: https://www.cvlibs.net/datasets/kitti/eval_scene_flow.php?benchmark=flow
terms: See the dataset's site.
id: "{frame:06d}_10"
names: ["{frame}_10"]
files:
  flow: flow_occ/{frame:06d}_10.png
  flow_noc: flow_noc/{frame:06d}_10.png
  image1: image_2/{frame:06d}_10.png
  image2: image_2/{frame:06d}_11.png
  foreground: obj_map/{frame:06d}_10.png
encoding: kitti
sparse: true
lookalikes: {kitti2012: [colored_0, image_0]}
submission: flow/{frame:06d}_10.png
zipped: true
default: [training]
splits:
  training: {folders: [training], pairs: 200, training: true}
  testing: {folders: [testing, test], pairs: 200, truth: false}
