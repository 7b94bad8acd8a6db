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
      - file: docs/retention
      - file: docs/sufficiency
      - file: docs/products
      - file: docs/markets
      - file: docs/models
      - file: docs/factorization
      - file: docs/api
      - file: docs/reproduce
      - file: docs/performance
  - caption: Results
    entries:
      - file: docs/results
      - file: docs/paper_a
      - file: docs/paper_b
  - caption: Reference
    entries:
      - file: docs/reference
      - file: docs/commands
      - file: docs/glossary
      - file: docs/formats
      - file: data/README
      - file: BUILD_NOTES
      - file: CHANGELOG
