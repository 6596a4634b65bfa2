site_name: envrig
site_dir: build/site
strict: true
use_directory_urls: false
hooks: [scripts/manual_links.py]
# Its own highlighter would load from another site.
theme: {name: mkdocs, highlightjs: false, navigation_depth: 3}
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions:
  - pymdownx.highlight: {noclasses: true, pygments_style: default}
  - pymdownx.superfences
  - toc: {permalink: true}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [clients/python, server, rigger]
          options: {show_root_heading: true, show_source: false, heading_level: 2, filters: ["!^_"]}
nav:
  - index.md
  - tutorial.md
  - Guides:
      - guides/stress.md
      - guides/diagnose.md
      - guides/train.md
      - guides/teach.md
      - guides/environment.md
      - guides/operate.md
  - Reference:
      - reference/commands.md
      - reference/agents.md
      - reference/perturbations.md
      - reference/harnesses.md
      - reference/training.md
      - reference/environments.md
      - reference/benchmarks.md
      - reference/protocol.md
      - reference/operations.md
      - reference/python.md
      - reference/glossary.md
  - results.md
  - architecture.md
