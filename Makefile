PYTHON ?= python3
BIN := .venv/bin
INSTALL := -m pip install --quiet --disable-pip-version-check

.PHONY: demo test acceptance lint bench clean

demo: .venv/product
	$(BIN)/stateflows demo $(if $(LOG),--log "$(LOG)")

test: .venv/tools
	$(BIN)/pytest

acceptance: .venv/tools .venv-peers/installed
	$(BIN)/pytest -m acceptance

lint: .venv/tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/product .venv-peers/installed
	$(BIN)/python benchmarks/fines.py --peer-python .venv-peers/bin/python $(if $(LOG),--log "$(LOG)")

clean:
	rm -rf .venv .venv-peers build dist *.egg-info

.venv/product: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python $(INSTALL) -c constraints.txt -e .
	touch $@

.venv/tools: .venv/product
	$(BIN)/python $(INSTALL) -c constraints.txt -e '.[dev]'
	touch $@

.venv-peers/installed: benchmarks/peers.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/python $(INSTALL) -r $<
	touch $@
