# The evaluation of MCFormer (Lin et al. 2025, arXiv:2507.04750) on particle images. The report and scores.csv have
# NEPE and EPE by flow type, density and speed. The paper's code is not available, so NEPE's eps, the averaging and the
# number of frames below are not confirmed.
# Fill in `data` and the `entry_point`, and run: flowkit run mcformer.yml --out mcformer
title: The MCFormer protocol

benchmarks:
  piv:
    # Its pairs.csv has the columns id, image1, image2, flow, flow_type, density, speed and sequence.
    data: path/to/PIV

methods:
  ours:
    model:
      entry_point: model.py:estimate_flow
      # The model gets four frames, and returns the flow from the second to the third. Neighbours are found through
      # pairs that share a frame. For a model of two frames, remove these two lines.
      before: 1
      after: 1

table:
  title: NEPE and EPE on particle images
  label: tab:mcformer
  columns: [piv/nepe, piv/epe, piv/relative_epe]
