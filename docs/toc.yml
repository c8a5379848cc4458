# The site's navigation. The build fails if a page is missing here.
root: README
subtrees:
  - caption: Guides
    entries:
      - file: docs/install
      - file: docs/scoring
      - file: docs/models
      - file: docs/uncertainty
      - file: docs/results
      - file: docs/reports
        entries:
          - file: reports/examples/README
      - file: docs/papers
      - file: docs/studies
      - file: docs/piv
        entries:
          - file: notebooks/reports/piv-statistics
      - file: docs/large-runs
  - caption: Notebooks
    entries:
      - file: docs/notebooks
      - glob: notebooks/lessons/*
      - glob: notebooks/how-to/*
      - file: notebooks/explore
  - caption: Reference
    entries:
      - file: docs/glossary
      - file: docs/protocols
      - file: docs/checks
      - file: docs/datasets
      - file: docs/api
      - file: docs/reference
      - file: docs/performance
      - file: CHANGELOG
      - file: CONTRIBUTING
