# The layout follows the authors' tools and ptlflow's loader. It was tried on one real pair, without its mask.
name: tartanair
title: TartanAir
protocol: general
source: Wang et al. 2020
url: https://theairlab.org/tartanair-dataset/
terms: See the dataset's site.
id: "{scene}/{difficulty}/{path}/{frame:06d}"
names:
  - "{scene}/{difficulty}/{path}/{frame}"
  - "{scene}/{difficulty}/{path}/{frame}_{next}"
  - "{scene}/{difficulty}/{path}/{frame}_left"
  - "{scene}/{difficulty}/{path}/image_left/{frame}_left"
  - "{frame}_{next}"
  - "{frame}_left"
values: {difficulty: [Easy, Hard]}
sequence: scene
# ptlflow's limit of 10,000 px is exclusive, so this is the float32 value just below it.
convention_max_component: {ptlflow: 9999.999}
files:
  flow:
    - "{scene}/{difficulty}/{path}/flow/{frame:06d}_{next:06d}_flow.npy"
    - "{scene}/{scene}/{difficulty}/{path}/flow/{frame:06d}_{next:06d}_flow.npy"
  invalid:
    - "{scene}/{difficulty}/{path}/flow/{frame:06d}_{next:06d}_mask.npy"
    - "{scene}/{scene}/{difficulty}/{path}/flow/{frame:06d}_{next:06d}_mask.npy"
  image1:
    - "{scene}/{difficulty}/{path}/image_left/{frame:06d}_left.png"
    - "{scene}/{scene}/{difficulty}/{path}/image_left/{frame:06d}_left.png"
  image2:
    - "{scene}/{difficulty}/{path}/image_left/{next:06d}_left.png"
    - "{scene}/{scene}/{difficulty}/{path}/image_left/{next:06d}_left.png"
splits:
  all: {confirmed: false, training: true}
