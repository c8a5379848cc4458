"""Reduce the startup time of the tests' Python processes. conftest.py puts this directory on PYTHONPATH."""

import gc
import sys

# At the default threshold, collections of the libraries' objects take a third of the time of their imports.
gc.set_threshold(100_000)

# jsonschema imports this optional package if JupyterLab installed it. The import builds a parser, which takes 1 s.
sys.modules["rfc3987_syntax"] = None
