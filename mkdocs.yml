site_name: Puppi
strict: true
exclude_docs: tools/
hooks: [docs/tools/catalog.py]
validation: {omitted_files: warn, absolute_links: warn, unrecognized_links: warn, anchors: warn}
theme:
  name: material
  # So that a page loads nothing from another site.
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}
nav:
  - Start:
      - index.md
      - tutorial.md
      - from-dbt.md
      - from-dlt.md
      - from-dagster.md
      - upgrading.md
  - Build a pipeline:
      - projects.md
      - assets.md
      - checks.md
      - deltas.md
      - partitions.md
      - history.md
      - destinations.md
      - variables.md
      - types.md
      - testing.md
  - Connect:
      - connections.md
      - files.md
      - http.md
      - postgres.md
      - replication.md
      - lakes.md
      - dbt.md
      - dlt resources: catalog/dlt.md
      - SQL databases: catalog/sql.md
      - Stripe: catalog/stripe.md
      - GitHub: catalog/github.md
      - Singer taps: catalog/singer.md
      - The Delta Lake package: catalog/deltalake.md
      - The Iceberg package: catalog/iceberg.md
      - The dbt package: catalog/dbt.md
  - Run and change it:
      - runs.md
      - previews.md
      - rollback.md
      - changes.md
      - renames.md
      - erasure.md
      - lineage.md
      - python.md
  - Operate it:
      - console.md
      - schedules.md
      - server.md
      - production.md
      - cluster.md
  - Extend it:
      - connectors.md
      - plugins.md
      - internals.md
  - Look up:
      - commands.md
      - glossary.md
      - guarantees.md
      - performance.md
      - puppi: reference/puppi.md
      - puppi.plugin: reference/plugin.md
      - reference/hooks.md
      - puppi.testing: reference/testing.md
      - reference/adapters.md
