name: shof
title: Single-Human Optical Flow
protocol: human
source: Ranjan et al. 2018
url: https://humanflow.is.tue.mpg.de
terms: Needs registration, and may not be redistributed.
size: [256, 256]
listed: [image1, image2, flow, body]
reversed_sign: true
sequence: sequence
default: [test, val]
splits:
  train: {list: train.txt, pairs: 135153, confirmed: false, training: true}
  val: {list: val.txt}
  test: {list: test.txt, pairs: 10867, confirmed: false}
