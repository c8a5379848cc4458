"""Index the files of a dataset, match predictions to its pairs, and open both as labelled Datasets."""
