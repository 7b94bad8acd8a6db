# The site's navigation. `make docs` fails if a page is missing here.
root: README
subtrees:
  - caption: Tutorials
    entries:
      - file: docs/tutorial_researcher
      - file: docs/tutorial_analyst
  - caption: Guides
    entries:
      - file: docs/data
      - file: docs/sufficiency
      - file: docs/retention
      - file: docs/saturation
      - file: docs/models
      - file: docs/products
      - file: docs/personal
      - file: docs/evaluate
      - file: docs/markets
      - file: docs/factorization
      - file: docs/core
      - file: docs/api
  - caption: Results
    entries:
      - file: docs/reproduce
      - file: docs/paper_a
      - file: docs/paper_b
      - file: docs/performance
  - caption: Reference
    entries:
      - file: docs/reference
      - file: docs/commands
      - file: docs/glossary
      - file: docs/formats
      - file: data/README
      - file: BUILD_NOTES
      - file: docs/internals
      - file: CHANGELOG
