PYTHON ?= python3
BIN := .venv/bin
INSTALL := -m pip install --quiet --disable-pip-version-check
LOG_OPTION := $(if $(LOG),--log "$(LOG)")
RENDERERS := .venv/renderers
PLANTUML := 1.2026.10
MERMAID := 11.17.2 13.0.0

.PHONY: demo bytecode test acceptance lint bench bench-fines bench-engine bench-timers bench-calls bench-streams clean
# A benchmark needs the machine to itself.
.NOTPARALLEL:

demo: .venv/product
	$(BIN)/stateflows demo $(LOG_OPTION)

test: .venv/tools bytecode
	$(BIN)/pytest

acceptance: .venv/tools bytecode .venv-peers/installed $(RENDERERS)/installed
	$(BIN)/pytest -m acceptance

# The tests start hundreds of processes. Under PYTHONDONTWRITEBYTECODE each would compile the package again.
bytecode: .venv/tools
	$(BIN)/python -m compileall -q stateflows_es examples tests/support

lint: .venv/tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: bench-fines bench-engine bench-timers bench-calls bench-streams

bench-fines bench-engine: bench-%: .venv/product .venv-peers/installed
	$(BIN)/python benchmarks/$*.py --peer-python .venv-peers/bin/python $(LOG_OPTION)

bench-timers bench-calls: bench-%: .venv/product
	$(BIN)/python benchmarks/$*.py

bench-streams: .venv/product
	$(BIN)/python benchmarks/streams.py $(LOG_OPTION)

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

$(RENDERERS)/installed: Makefile | .venv/product
	rm -rf $(RENDERERS) && mkdir $(RENDERERS)
	mvn --batch-mode --quiet org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy -Dmdep.stripVersion \
		-Dartifact=net.sourceforge.plantuml:plantuml-mit:$(PLANTUML) -DoutputDirectory=$(RENDERERS)
	cd $(RENDERERS) && for version in $(MERMAID); do \
		npm pack --silent mermaid@$$version && \
		tar -xzOf mermaid-$$version.tgz package/dist/mermaid.min.js >mermaid-$${version%%.*}.js || exit 1; \
	done
	touch $@
