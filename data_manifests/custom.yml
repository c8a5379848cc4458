name: custom
title: Custom pairs
protocol: general
source: Your own pairs.csv
terms: Your own.
table: pairs.csv
columns: [id]
sequence: sequence
window_vectors: true
