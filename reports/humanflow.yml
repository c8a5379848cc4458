# The evaluation of Ranjan et al. 2019 (arXiv:1910.11667) on SHOF and MHOF. The reports have the EPE of each body part.
# Fill in each `data` and the `entry_point`, and run: flowkit run humanflow.yml --out humanflow
title: The human flow protocol

# As in the authors' script, a part's EPE omits its static pixels, and the pairs in which it has no error.
options: {convention: humanflow}

benchmarks:
  shof:
    data: path/to/SHOF
  mhof:
    data: path/to/MHOF

methods:
  ours:
    model:
      entry_point: model.py:estimate_flow
  # Most pixels are static, so read every EPE against that of zero flow.
  zero:
    model: {entry_point: zero}

table:
  title: Body-only EPE, whole-image EPE and MCI
  label: tab:humanflow
  columns:
    - shof/epe/body  # empty unless SHOF's list of pairs names body masks
    - shof/epe
    - shof/mci
    - mhof/epe/body
    - mhof/epe
    - mhof/epe/hands
    - mhof/epe/fingers
    - mhof/mci
