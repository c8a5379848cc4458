"""Look up scores in results."""

import flowkit as fk


def index_scores(results, **options):
    """Return the summary table, indexed by subset, region and metric."""
    return fk.summarize(results, **options).set_index(["subset", "region", "metric"])


def get_score(results, metric="epe", region="all", **options):
    """Return one score of results that have one method."""
    return fk.scores(results, **options)[metric].sel(region=region).item()
