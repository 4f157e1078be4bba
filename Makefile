BIN := .venv/bin

.PHONY: install bubblewrap demo test quick lint format schemas

install: .venv/installed

.venv/installed: pyproject.toml
	sh scripts/install-python-packages
	touch $@

bubblewrap:
	@sh scripts/install-bubblewrap

demo: install bubblewrap
	$(BIN)/rollbook demo

test: install bubblewrap
	$(BIN)/pytest

quick: install
	$(BIN)/pytest -q -m "not kafka and not model and not slow" --ignore tests/end_to_end

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: install
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

schemas: install
	$(BIN)/python -m rollbook.schemas.derive
