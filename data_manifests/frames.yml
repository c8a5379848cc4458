name: frames
title: Video frames
protocol: general
source: Your own frames
terms: Your own.
consecutive_frames: true
sequence: sequence
