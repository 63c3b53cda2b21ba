site_name: tfdsl
site_description: A typed functional language for TensorFlow, with shapes that mypy proves
use_directory_urls: false
theme:
  name: mkdocs
  color_mode: auto
  # It would be fetched from the network.
  highlightjs: false
  navigation_depth: 2
extra_css: [site.css]
exclude_docs: |
  *.py
  __pycache__/
validation:
  anchors: warn
markdown_extensions:
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [docs/fencing.py]
            show_source: false
            show_root_heading: true
            show_root_full_path: false
            show_if_no_docstring: true
            show_bases: false
            show_overloads: false
            filters: ["!^_", "^__call__$"]
nav:
  - Start:
      - index.md
      - tutorial.md
      - coming-from.md
  - Shapes:
      - types.md
      - shape-errors.md
      - operations.md
      - checking.md
      - editors.md
  - Computing:
      - running.md
      - transforms.md
      - numerics.md
      - layers.md
      - training.md
      - data.md
      - fine-tuning.md
      - state.md
      - files.md
      - devices.md
      - raw.md
  - Exploring:
      - notebooks.md
      - debugging.md
  - About:
      - performance.md
      - measurements.md
      - limits.md
      - haskell.md
      - architecture.md
  - API: reference.md
