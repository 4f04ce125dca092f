site_name: somatize-jax
strict: true
use_directory_urls: false  # so that the pages can be opened from disk
hooks: [.ci/docs.py]

theme:
  name: readthedocs
  highlightjs: false  # which would come from a CDN

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

not_in_nav: /repository/

markdown_extensions:
  - pymdownx.highlight:
      noclasses: true
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_options:
              returns_multiple_items: false
              returns_named_value: false
            docstring_section_style: list
            filters: ["!^_", "!^tree_(un)?flatten$"]
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            show_root_heading: true
            show_source: false

nav:
  - Overview: index.md
  - Manual:
      - start.md
      - spaces.md
      - samplers.md
      - guided.md
      - partitions.md
      - pruners.md
      - sweep.md
      - study.md
      - lasting.md
      - run.md
      - declaring.md
      - plots.md
      - coming-over.md
      - store.md
      - portable-seeds.md
      - limits.md
      - benchmarks.md
      - architecture.md
  - API reference:
      - reference/spaces.md
      - reference/samplers.md
      - reference/partitions.md
      - reference/pruners.md
      - reference/sweep.md
      - reference/study.md
      - reference/graph.md
      - reference/pareto.md
      - reference/interop.md
      - reference/errors.md
      - reference/schemes.md
