"""Load a model, and run it over the pairs of a dataset. No deep-learning framework is imported unless it is used."""
