site_name: partwise
strict: true
use_directory_urls: false  # so that the site also opens from the disk
hooks: [scripts/site_pages.py]

theme:
  name: readthedocs
  navigation_depth: 2

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            # Inherited constructors are hidden from a static reader, so the tests check parameters.
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}
            docstring_section_style: list
            filters: ["!^_", "^__call__$"]
            heading_level: 1
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_root_full_path: false
            show_root_heading: true
            show_source: false

markdown_extensions:
  - admonition
  - toc: {permalink: true}

validation:
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn

# scripts/site_pages.py adds the API reference.
nav:
  - Home: index.md
  - Get started:
      - tutorial.md
      - choosing.md
      - moving.md
      - lessons.md
  - Use it on your data:
      - labelling.md
      - commands.md
      - counting.md
      - python.md
      - pictures.md
      - formats.md
      - large-jobs.md
  - Detect and outline:
      - votes.md
      - dpm.md
      - hog.md
      - ism.md
      - named-parts.md
      - cascade.md
      - face-detectors.md
      - search.md
  - Work without boxes:
      - classification.md
      - constellation.md
      - shapes.md
      - local-features.md
  - Judge or extend it:
      - benchmarks.md
      - architecture.md
