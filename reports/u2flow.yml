# The evaluation of U²Flow (Sun et al. 2026, arXiv:2604.10056) on the training splits of Sintel and KITTI.
# Fill in each `data` and the `entry_point`, and run: flowkit run u2flow.yml --out u2flow
title: The U²Flow protocol

# Sintel is averaged per image, and an empty region adds 0.
options: {convention: u2flow}

# Every model runs at U²Flow's size, and its flow is resized back with aligned corners.
benchmarks:
  sintel:
    data: path/to/Sintel
    model: {size: [448, 1024], fit: resize-corners}
  kitti2015:
    data: path/to/KITTI2015
    model: {size: [256, 832], fit: resize-corners}
  kitti2012:
    data: path/to/KITTI2012
    model: {size: [256, 832], fit: resize-corners}

methods:
  ours:
    model: &model
      entry_point: model.py:estimate_flow  # returns the flow, or the flow and its uncertainty
      # uncertainty_kind: u2flow           # if that is U²Flow's raw output, which is exponentiated and clamped
  # The baseline uncertainty: the same flow, with its forward–backward error.
  forward-backward:
    model: {<<: *model, with_uncertainty: true, uncertainty_kind: null}

table:
  title: Flow and uncertainty under the U²Flow protocol
  label: tab:u2flow
  columns:
    - sintel/epe
    - kitti2015/epe
    - kitti2015/fl
    - kitti2015/fl/noc
    - kitti2015/fl/occ
    - kitti2012/epe
    - kitti2012/fl
    - sintel/clean+final/ause
    - sintel/clean+final/spearman
    - kitti2012+kitti2015/ause
    - kitti2012+kitti2015/spearman
