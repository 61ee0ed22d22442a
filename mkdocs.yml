site_name: bayesbandits
site_dir: build/site
use_directory_urls: false  # so that the site opens from disk
strict: true
theme: readthedocs
hooks: [docs/reference.py]
exclude_docs: |
  *.py
  __pycache__/

nav:
  - Home: index.md
  - Tutorial:
      - tutorial.md
  - Solve a problem:
      - Personalise from a table: personalise.md
      - drift.md
      - carry_over.md
      - learning.md
      - segments.md
      - conversions.md
      - decisions.md
      - doses.md
      - Copy a worked model: gallery.md
  - Run a bandit:
      - experiments.md
      - serving.md
      - inspection.md
      - simulation.md
      - logs.md
  - Explanation:
      - models.md
      - loop.md
      - policies.md
      - speed.md
      - engines.md
      - problems.md
  - Reference:
      - reference.md
      - measurements.md
      - formats.md
      - development.md

validation:
  nav:
    omitted_files: warn
  links:
    absolute_links: warn
    anchors: warn
    unrecognized_links: warn

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            filters: ["!^_"]
            merge_init_into_class: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
