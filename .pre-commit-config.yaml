# The checks of `make lint`, with the tools that `make setup` pins in .venv.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --fix
        language: system
        types: [python]
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format
        language: system
        types: [python]
      - id: snakefmt
        name: snakefmt
        entry: .venv/bin/snakefmt
        language: system
        files: (^Snakefile|\.smk)$
      - id: lint-imports
        name: import-linter
        entry: .venv/bin/lint-imports
        language: system
        files: ^src/.*\.py$
        pass_filenames: false
      - id: mypy
        name: mypy
        entry: .venv/bin/mypy
        language: system
        files: ^src/.*\.py$
        pass_filenames: false
      - id: configuration-reference
        name: docs/configuration.md
        entry: .venv/bin/python docs/write_configuration.py
        language: system
        files: ^src/steplens/config/
        pass_filenames: false
      - id: other-references
        name: docs/columns.md, commands.md and glossary.md
        entry: .venv/bin/python docs/write_references.py
        language: system
        files: ^(src/.*|docs/write_references)\.py$
        pass_filenames: false
