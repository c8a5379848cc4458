"""Tables, summaries, report pages, the notebook runner and the explorer."""
