name: sintel
title: MPI Sintel
protocol: sintel
source: Butler et al. 2012
url: http://sintel.is.tue.mpg.de/downloads
terms: See the dataset's site.
size: [436, 1024]
id: "{pass}/{scene}/frame_{frame:04d}"
names: ["{pass}/{scene}/{frame}", "{scene}/{frame}"]
values: {pass: [clean, final]}
apart: pass
sequence: scene
files:
  flow: flow/{scene}/frame_{frame:04d}.flo
  image1: "{pass}/{scene}/frame_{frame:04d}.png"
  image2: "{pass}/{scene}/frame_{next:04d}.png"
  occluded: occlusions/{scene}/frame_{frame:04d}.png
  invalid: invalid/{scene}/frame_{frame:04d}.png
submission: "{pass}/{scene}/frame{frame:04d}.flo"
default: [training]
splits:
  training:
    folders: [training]
    pairs: 2082
    training: true
    frames:
      {alley_1: 50, alley_2: 50, ambush_2: 21, ambush_4: 33, ambush_5: 50, ambush_6: 20, ambush_7: 50,
       bamboo_1: 50, bamboo_2: 50, bandage_1: 50, bandage_2: 50, cave_2: 50, cave_4: 50, market_2: 50,
       market_5: 50, market_6: 40, mountain_1: 50, shaman_2: 50, shaman_3: 50, sleeping_1: 50,
       sleeping_2: 50, temple_2: 50, temple_3: 50}
  test:
    folders: [test, testing]
    pairs: 1104
    truth: false
    frames:
      {ambush_1: 23, ambush_3: 41, bamboo_3: 50, cave_3: 50, market_1: 50, market_4: 50, mountain_2: 50,
       PERTURBED_market_3: 50, PERTURBED_shaman_1: 50, temple_1: 50, tiger: 50, wall: 50}
