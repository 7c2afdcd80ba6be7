PYTHON ?= python3
BIN := .venv/bin
export PYTHON

.PHONY: serve test test-extended test-all faults lint bench validate constraints programs

## Start the dashboard. Pass options as in `make serve ARGS="--port 9000"`.
serve: .venv/installed
	$(BIN)/abcboard serve $(ARGS)

test: programs
	$(BIN)/pytest -n 2 --dist loadfile -m "not extended and not slow" $(ARGS)

## The longer tests, which CI runs too.
test-extended: programs
	$(BIN)/pytest -n 2 --dist loadfile -m "extended and not slow" $(ARGS)

## Both, with the slow tests.
test-all: programs
	scripts/need nginx
	$(BIN)/pytest -n 2 --dist loadfile -m "slow or not slow" $(ARGS)

## Over 100 kills of real processes, and the load test.
faults: programs
	$(BIN)/pytest tests/faults -m "slow or not slow" $(ARGS)

lint: .venv/tools node_modules/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	npx tsc

## Every timing in docs/performance.md. Run it on an idle machine.
bench: programs .venv-elfi/installed .venv-sbi/installed
	$(BIN)/python -m benchmarks.speed --elfi .venv-elfi/bin/python $(ARGS)
	$(BIN)/python -m benchmarks.neural --sbi .venv-sbi/bin/python
	for name in distances scaling service "service --load" pages interfaces paper scripts noise cluster \
		remaining_time; do \
		$(BIN)/python -m benchmarks.$$name || exit; \
	done

## The statistical checks in docs/methods.md.
validate: .venv/tools
	$(BIN)/python -m validation $(ARGS)

## Pin the newest versions that pyproject.toml allows. Needs uv.
constraints:
	uv pip compile pyproject.toml --group dev --universal --python-version 3.11 --upgrade \
		--no-header --no-annotate --quiet --output-file constraints.txt

programs: .venv/tools
	scripts/need redis-server chromium curl Rscript cc
	$(BIN)/python -m compileall -q client backend frontend worker core
	$(BIN)/python -c "import abcboard_worker.service.preload"

.venv/installed: pyproject.toml constraints.txt
	scripts/need venv
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet "pip>=25.1"
	$(BIN)/python -m pip install --constraint constraints.txt --editable .
	touch $@

.venv/tools: .venv/installed
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --group dev
	touch $@

.venv-elfi/installed:
	$(PYTHON) -m venv .venv-elfi
	.venv-elfi/bin/python -m pip install --quiet elfi==0.8.8 pot
	touch $@

.venv-sbi/installed:
	$(PYTHON) -m venv .venv-sbi
	.venv-sbi/bin/python -m pip install --quiet torch==2.13.0 sbi
	touch $@

node_modules/installed: package-lock.json
	scripts/need npm
	npm ci
	touch $@
