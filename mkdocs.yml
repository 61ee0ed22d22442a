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
  - How to:
      - decisions.md
      - carry_over.md
      - drift.md
      - doses.md
      - learning.md
      - conversions.md
      - personalise.md
      - segments.md
      - serving.md
      - Run an experiment: experiments.md
      - Inspect and check: inspection.md
      - Compare by simulation: simulation.md
      - Work from logs: logs.md
      - Copy a worked model: gallery.md
  - Explanation:
      - speed.md
      - models.md
      - loop.md
      - engines.md
      - policies.md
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
