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
      - Bring tasks:
          - environments.md
          - bridges.md
          - harbor.md
          - envharness.md
          - benchmarks.md
          - spreadsheetbench.md
          - swebench.md
          - browser.md
          - officeqa.md
          - tau2.md
          - audit.md
      - Connect an agent:
          - client.md
          - models.md
          - doors.md
          - coding-agents.md
          - trainers.md
      - Improve it:
          - stress.md
          - evaluation.md
          - diagnosis.md
          - lessons.md
          - rigger.md
          - workbench.md
          - solutions.md
          - curriculum.md
          - steering.md
          - learners.md
      - Run it:
          - operating.md
          - monitoring.md
          - cluster.md
          - security.md
  - Reference:
      - commands.md
      - harnesses.md
      - api.md
      - protocol.md
      - store.md
      - sandbox.md
      - glossary.md
  - Results:
      - language-models.md
      - experiments.md
      - stress-benchmarks.md
      - diagnosis-benchmarks.md
      - rigger-benchmarks.md
      - speed.md
  - Developing:
      - architecture.md
      - development.md
