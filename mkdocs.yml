site_name: eagerflow
site_description: An eager tensor library with autograd and PyTorch's API
strict: true
use_directory_urls: false # so that site/index.html opens without a server
extra_css: [site.css]
hooks: [tools/site_hooks.py]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # the site fetches nothing from elsewhere
  features: [navigation.tabs, navigation.sections, navigation.footer, content.code.copy, search.highlight]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default, primary: teal }
    - { media: "(prefers-color-scheme: dark)", scheme: slate, primary: teal }

markdown_extensions:
  - tables
  - pymdownx.superfences
  - toc: { permalink: true }

nav:
  - Guide:
      - Overview: index.md
      - Starting:
          - install.md
          - trying.md
          - launcher.md
          - libraries.md
      - Training and serving:
          - data.md
          - checkpoints.md
          - export.md
          - hub.md
          - resuming.md
          - notebooks.md
          - layers.md
          - func.md
          - extending.md
          - fx.md
      - Speed and memory:
          - compile.md
          - threads.md
          - in-place.md
          - memory.md
          - dtypes.md
          - sparse.md
          - quantization.md
      - More hardware:
          - devices.md
          - cuda.md
          - processes.md
          - distributed.md
  - Reference:
      - pytorch.md
      - absent.md
      - supported.md
      - api.md
      - environment.md
      - performance.md
      - changelog.md
  - Internals:
      - architecture.md
      - contributing.md
