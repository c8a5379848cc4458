# A study of synthetic samples in format 1. Every later release must open it as it stands.
format: 1
title: A <small> study
options: {convention: raft}
benchmarks:
  k15: {benchmark: kitti2015, data: ../kitti2015/data, split: training}
  kitti2012: {data: ../kitti2012/data, only: {frame: [0, 1, 2, 3]}}
methods:
  dis:
    trained_on: [k15]
    predictions:
      k15: ../kitti2015/dis
      kitti2012: ../kitti2012/dis
  farneback:
    uncertainty_kind: variance
    predictions:
      k15: {path: ../kitti2015/farneback, uncertainty: ../kitti2015/farneback, fit: resize}
      kitti2012: ../kitti2012/farneback
published:
  - {method: quoted, benchmark: kitti2015, split: testing, metric: fl, value: 1.5, source: an invented example}
