PYTHON ?= python3
BIN := .venv/bin
INSTALL := -m pip install --quiet --disable-pip-version-check
LOG_OPTION := $(if $(LOG),--log "$(LOG)")
RENDERERS := .venv/renderers
PLANTUML := 1.2026.10
MERMAID := 11.17.2 13.0.0
SCHEMA_TOOLS := .venv/schema-tools
AVRO := 1.12.1
APICURIO := 2.3.1.Final
ASYNCAPI := @asyncapi/parser@3.6.3 @asyncapi/avro-schema-parser@3.0.24
CONFLUENT := 2.16.1
CLUSTER_TOOLS := .venv/cluster-tools
CLUSTER := 'kubernetes-helm 4.2.*' 'kubernetes-server 1.34.*' 'kubernetes-client 1.34.*' 'etcd 3.4.*' 'prometheus 2.34.*'
GO := .venv/go
PEERS := benchmarks/comparison/peers
HEAVY_PEERS := .venv-heavy-peers
TEMPORAL := 'temporalio-cli 1.7.0.*'
CONDA := "$(CURDIR)/$(BIN)/python" -P "$(CURDIR)/stateflows_es/local/conda_installer.py"
MAVEN := MAVEN_OPTS="$$MAVEN_OPTS -XX:TieredStopAtLevel=1" mvn --batch-mode --quiet \
	org.apache.maven.plugins:maven-dependency-plugin:3.6.1

.PHONY: demo bytecode test acceptance lint bench bench-all bench-engine bench-timers bench-calls bench-streams \
	bench-replay bench-readmodel bench-gateway bench-metrics bench-restart bench-recovery bench-capacity \
	simulate chaos fuzz soak fixtures clean outside-tools clients test-on-kafka test-others
# A benchmark needs the machine to itself.
ifneq ($(filter bench%,$(MAKECMDGOALS)),)
.NOTPARALLEL:
endif

demo: .venv/product
	$(BIN)/stateflows demo $(LOG_OPTION)

test: .venv/tools bytecode
	$(MAKE) --jobs=2 --keep-going --no-print-directory test-on-kafka test-others

PRODUCTION := tests/monitoring tests/security tests/scaling tests/tracing tests/resources
# The tests on Kafka take longer than the others, which therefore have these with them.
WITH_OTHERS := $(PRODUCTION) tests/fines

test-on-kafka: .venv/tools
	$(BIN)/pytest -m 'kafka and not acceptance' $(addprefix --ignore=,$(WITH_OTHERS))

# Its report comes at its end, so that the two are not mixed.
test-others: .venv/tools
	@code=0; report=$$($(BIN)/pytest -m 'not kafka and not acceptance' 2>&1) || code=1; \
	more=$$($(BIN)/pytest -m 'kafka and not acceptance' $(WITH_OTHERS) 2>&1) || code=1; \
	printf '\n%s\n' "$$report" "$$more"; exit $$code

# Two groups run at a time, in an order that has both end together. Each has a broker of its own.
GROUPS := logs seeds rest trials tools kills endurance security production
logs := tests/fines tests/readmodel tests/replay
seeds := tests/barriers tests/behaviors tests/activities tests/model tests/scxml tests/streams tests/http tests/console \
	tests/calls/test_random_plays.py
kills := tests/versions tests/streams_on_kafka tests/notifications tests/letters tests/runtime
tools := tests/install tests/diagrams tests/local tests/schemas tests/faust tests/helm tests/languages
trials := tests/trials
endurance := tests/endurance tests/inputs
security := tests/security
production := $(filter-out $(security),$(PRODUCTION))
# No transfer may time out, which takes both cores.
alone := tests/calls/test_kills.py
rest := $(addprefix --ignore=,$(logs) $(seeds) $(kills) $(tools) $(trials) $(endurance) $(PRODUCTION) $(alone))

acceptance: outside-tools bytecode
	$(MAKE) --jobs=2 --keep-going --output-sync $(addprefix acceptance-,$(GROUPS))
	$(MAKE) acceptance-alone

$(addprefix acceptance-,$(GROUPS) alone): acceptance-%: .venv/tools
	$(BIN)/pytest -m acceptance $($*)

outside-tools: .venv/fuzzer .venv-peers/installed .venv-faust/installed $(RENDERERS)/installed $(SCHEMA_TOOLS)/installed \
	$(CLUSTER_TOOLS)/installed clients

# Debian's Go is too old for franz-go.
clients: $(if $(shell command -v go),,$(GO)/installed)
	PATH="$$PATH:$(CURDIR)/$(GO)/bin" $(MAKE) --directory examples/clients

# The tests start hundreds of processes. Under PYTHONDONTWRITEBYTECODE each would compile the package again.
bytecode: .venv/tools
	$(BIN)/python -m compileall -q stateflows_es examples tests/support

lint: .venv/tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

simulate: .venv/tools
	$(BIN)/python -m tests.trials.simulation $(if $(SEEDS),--seeds $(SEEDS)) $(if $(FIRST),--first $(FIRST))

chaos: .venv/tools bytecode
	$(BIN)/python -m tests.trials.chaos $(if $(MINUTES),--minutes $(MINUTES)) $(if $(SEED),--seed $(SEED))

fuzz: .venv/fuzzer
	$(BIN)/python -m fuzz $(if $(SECONDS),--seconds $(SECONDS)) $(TARGETS)

soak: .venv/product
	$(BIN)/python benchmarks/soak.py

bench: .venv/product .venv-peers/installed $(addprefix $(HEAVY_PEERS)/,installed temporal/installed kafka-streams/installed)
	$(BIN)/python benchmarks/compare.py $(LOG_OPTION) $(OPTIONS)

bench-all: bench bench-engine bench-timers bench-calls bench-streams bench-replay bench-readmodel bench-gateway \
	bench-metrics bench-restart bench-recovery bench-capacity

bench-engine: .venv/product .venv-peers/installed
	$(BIN)/python benchmarks/engine.py --peer-python .venv-peers/bin/python $(LOG_OPTION)

bench-timers bench-calls bench-gateway bench-restart bench-recovery bench-capacity: bench-%: .venv/product
	$(BIN)/python benchmarks/$*.py

bench-streams bench-replay bench-readmodel bench-metrics: bench-%: .venv/product
	$(BIN)/python benchmarks/$*.py $(LOG_OPTION)

# Each refuses to replace a fixture, which must not keep the other from being made.
fixtures: .venv/tools
	-$(BIN)/python -m tests.formats.make
	-$(BIN)/python -m tests.readmodel.make_dump

clean:
	rm -rf .venv .venv-peers $(HEAVY_PEERS) .venv-faust build dist *.egg-info

.venv/product: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python $(INSTALL) -c constraints.txt -e '.[http]'
	touch $@

.venv/tools: .venv/product
	$(BIN)/python $(INSTALL) -c constraints.txt -e '.[dev]'
	touch $@

.venv/fuzzer: .venv/tools
	$(BIN)/python $(INSTALL) -c constraints.txt atheris
	touch $@

.venv-peers/installed: benchmarks/peers.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/python $(INSTALL) -r $<
	touch $@

$(HEAVY_PEERS)/installed: $(PEERS)/requirements.txt
	$(PYTHON) -m venv $(HEAVY_PEERS)
	$(HEAVY_PEERS)/bin/python $(INSTALL) -r $<
	touch $@

$(HEAVY_PEERS)/temporal/installed: | .venv/tools
	rm -rf $(@D) && mkdir -p $(@D)
	cd $(@D) && $(CONDA) --no-dependencies $(TEMPORAL) >/dev/null
	touch $@

$(HEAVY_PEERS)/kafka-streams/installed: $(PEERS)/kafka_streams/pom.xml $(PEERS)/kafka_streams/Fines.java
	rm -rf $(@D)
	$(MAVEN):copy-dependencies --file $< -DoutputDirectory="$(CURDIR)/$(@D)"
	javac -cp '$(@D)/*' -d $(@D) $(PEERS)/kafka_streams/Fines.java
	touch $@

# Faust needs an older aiokafka. There are no constraints, so that the tests judge what a user's pip would pick.
.venv-faust/installed: pyproject.toml
	$(PYTHON) -m venv .venv-faust
	.venv-faust/bin/python $(INSTALL) -e '.[faust]'
	touch $@

$(RENDERERS)/installed: Makefile | .venv/product
	rm -rf $(RENDERERS) && mkdir $(RENDERERS)
	$(MAVEN):copy -Dmdep.stripVersion \
		-Dartifact=net.sourceforge.plantuml:plantuml-mit:$(PLANTUML) -DoutputDirectory=$(RENDERERS)
	cd $(RENDERERS) && for version in $(MERMAID); do \
		npm pack --silent mermaid@$$version && \
		tar -xzOf mermaid-$$version.tgz package/dist/mermaid.min.js >mermaid-$${version%%.*}.js || exit 1; \
	done
	touch $@

# npm takes as long as all the others, so it runs beside them.
$(SCHEMA_TOOLS)/installed: Makefile tests/schemas/tools/pom.xml | .venv/product
	rm -rf $(SCHEMA_TOOLS) && mkdir -p $(SCHEMA_TOOLS)/registry
	npm install --loglevel=error --prefix $(SCHEMA_TOOLS) --no-package-lock --ignore-scripts --no-audit --no-fund $(ASYNCAPI) & \
	$(MAVEN):copy-dependencies --file tests/schemas/tools/pom.xml -Davro.version=$(AVRO) \
		-DoutputDirectory="$(CURDIR)/$(SCHEMA_TOOLS)/avro" && \
	$(MAVEN):copy -Dartifact=io.apicurio:apicurio-registry-app:$(APICURIO):tar.gz:all -DoutputDirectory=$(SCHEMA_TOOLS) && \
	$(BIN)/python $(INSTALL) --no-compile --target $(SCHEMA_TOOLS)/confluent 'confluent-kafka[avro]==$(CONFLUENT)'; \
	others=$$?; wait $$! && exit $$others
	cd $(SCHEMA_TOOLS) && tar -xzf apicurio-*.tar.gz -C registry && rm apicurio-*.tar.gz
	touch $@

$(CLUSTER_TOOLS)/installed: Makefile | .venv/tools
	rm -rf $(CLUSTER_TOOLS) && mkdir $(CLUSTER_TOOLS)
	cd $(CLUSTER_TOOLS) && $(CONDA) --no-dependencies $(CLUSTER) >/dev/null
	touch $@

$(GO)/installed: | .venv/tools
	rm -rf $(GO) && mkdir $(GO)
	cd $(GO) && $(CONDA) 'go-nocgo 1.26.*' >/dev/null
	touch $@
