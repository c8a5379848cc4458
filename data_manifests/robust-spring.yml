# The layout follows the authors' packing tool; no file of the release was available.
name: robust-spring
title: RobustSpring
protocol: robustness
source: Schmalfuss et al. 2025
url: https://spring-benchmark.org
terms: See the dataset's site.
size: [1080, 1920]
id: "{corruption}/test/{scene}/flow_{direction}_{camera}/flow_{direction}_{camera}_{frame:04d}"
names:
  - "{corruption}/test/{scene}/flow_{direction}_{camera}/flow_{direction}_{camera}_{frame}"
  - "{corruption}/{scene}/flow_{direction}_{camera}/flow_{direction}_{camera}_{frame}"
values: {direction: [FW, BW], camera: [left, right]}
backward: {direction: BW}
reference: {corruption: clean}
breakdown: [corruption]
sequence: scene
files:
  image1: "{corruption}/test/{scene}/frame_{camera}/frame_{camera}_{frame:04d}.png"
  image2: "{corruption}/test/{scene}/frame_{camera}/frame_{camera}_{next:04d}.png"
submission: "{corruption}/test/{scene}/flow_{direction}_{camera}/flow_{direction}_{camera}_{frame:04d}.flo5"
splits:
  test: {pairs: 79200, truth: false}
