site_name: keras_hidden
site_description: Initialization, normalization, regularization and augmentation for Keras 3
theme:
  name: readthedocs
  navigation_depth: 3
exclude_docs: |
  *.py
  __pycache__/
watch: [keras_hidden]

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.magiclink
  - pymdownx.superfences
  - pymdownx.highlight:
      use_pygments: false

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [docs/docstrings.py]
            docstring_section_style: list
            # Keras's own hooks are documented by Keras.
            filters: ["!^_", "!^(build|call|compute_.*|.*_config|on_.*|.*_step|set_.*)$"]
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - index.md
  - Walks:
      - your-folder.md
      - not-learning.md
      - which-technique.md
  - techniques.md
  - Choosing and applying:
      - guideline.md
      - diagnosis.md
      - comparing.md
      - improving.md
      - retrofit.md
      - migration.md
  - Optimization:
      - initialization.md
      - lsuv.md
      - prefit.md
      - normalization.md
      - weight-normalization.md
      - recurrent.md
      - optimization.md
  - Regularizing the model:
      - penalties.md
      - dropout.md
      - dropconnect.md
      - pooling-dropout.md
      - uncertainty.md
  - Regularizing by data:
      - transfer-learning.md
      - augmentation.md
      - image-files.md
      - image-layers.md
      - mixing.md
      - policy-layers.md
      - policies.md
      - roles.md
      - recipes.md
      - your-own.md
      - search.md
      - training.md
      - tables.md
      - text.md
  - Reference:
      - arguments.md
      - evidence.md
      - performance.md
      - native-kernels.md
      - scaling.md
      - compatibility.md
      - contributing.md
      - engine.md
      - api.md
