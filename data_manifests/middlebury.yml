name: middlebury
title: Middlebury
protocol: general
metrics: [aae]
source: Baker et al. 2011
url: https://vision.middlebury.edu/flow/data/
terms: See the dataset's site.
id: "{scene}"
names: ["{scene}/10", "{scene}"]
breakdown: [scene]
files:
  flow: other-gt-flow/{scene}/flow10.flo
  image1: ["other-data/{scene}/frame10.png", "other-data-gray/{scene}/frame10.png"]
  image2: ["other-data/{scene}/frame11.png", "other-data-gray/{scene}/frame11.png"]
default: [training]
splits:
  training: {pairs: 8, training: true}
