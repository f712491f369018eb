# Each target installs what it needs into $(VENV), once. Choose a Python with PYTHON=python3.13.
PYTHON ?= python3
VENV ?= .venv
OLDEST ?= $(VENV)-oldest
RIVALS ?= $(VENV)-rivals
RIVAL_DASHBOARD ?= $(VENV)-optuna-dashboard
SEEDS ?= 50000
FIRST ?= 0
ROUNDS ?= 200
REPEATS ?= 5
PARTS ?=
CURVES ?=
OPTIONS ?=

BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt
# Tests start thousands of processes, which would each compile the source if Python may not cache it.
PYTEST := $(BIN)/python -m compileall -q src tests && $(BIN)/python -m pytest -n auto --dist worksteal

# The front end is plain JavaScript with no build step. These tools only check it.
WEB := src/steadytune/display/report/web
WEB_TOOLS := typescript@5.9.3 prettier@3.6.2
WEB_BIN := $(VENV)/node/node_modules/.bin

# What the tests on the oldest versions need beside the extras, and those that use these libraries.
OLDEST_TOOLS := cmaes flask flask-cors fsspec hypothesis "moto[s3]" omegaconf pytest pytest-timeout scipy selenium
OLDEST_TESTS ?= tests/search tests/space tests/cli tests/experiment/test_values.py tests/results \
	tests/releases/test_stored_formats.py tests/storage/test_remote_checkpoint.py \
	tests/display/test_display_board.py tests/display/test_display_terminal.py \
	tests/display/test_html_report.py tests/display/test_dashboard_server.py \
	tests/storage/test_store_contract.py tests/storage/buckets/test_bucket_access.py tests/backends/ray

.PHONY: help demo minio test test-heavy test-all test-oldest lint soak soak-kill soak-cluster
.PHONY: bench bench-scale bench-methods bench-storage bench-cluster bench-commands bench-turnover
.PHONY: bench-quality bench-training bench-slurm bench-dashboard
.NOTPARALLEL:

help:
	@echo "make demo           tune a neural network on scikit-learn's digits"
	@echo "make minio          install the S3 server for the tests, with micromamba"
	@echo "make test           the quick tests"
	@echo "make test-heavy     the slow tests, and those of PyTorch, TensorFlow and Ray"
	@echo "make test-all       both"
	@echo "make test-oldest    the tests that use a dependency, on its oldest supported version"
	@echo "make lint           ruff, mypy, the import layers, and tsc and prettier on the front end"
	@echo "make soak           simulate SEEDS runs with faults, from seed FIRST"
	@echo "make soak-kill      kill a real driver ROUNDS times"
	@echo "make soak-cluster   run PBT on a Ray cluster while its nodes and driver are killed"
	@echo "make bench          the same scripts on steadytune, Ray Tune and Optuna, or only PARTS"
	@echo "make bench-scale    growth of time and memory, and a resume of 100,000 trials"
	@echo "make bench-turnover from one PyTorch trial's pause to the next one's first step"
	@echo "make bench-cluster  trials and reports per second, beside Ray Tune"
	@echo "make bench-slurm    200 short trials on SLURM, beside one job for each"
	@echo "make bench-dashboard the dashboard on 10,000 trials, beside optuna-dashboard"
	@echo "make bench-commands the cost of a command, of a child's report and of steadytune send"
	@echo "make bench-methods  PBT, Optuna and ASHA against their baselines, or only PARTS"
	@echo "make bench-quality  regret against compute on the learning curves in the folder CURVES"
	@echo "make bench-training held-out scores of real searches, at equal wall time"
	@echo "make bench-storage  the cost of report when checkpoints go to a slow bucket"

demo: $(VENV)/demo.stamp
	$(BIN)/python examples/digits.py

minio: | $(BIN)/pip
	@test -x "$$STEADYTUNE_TEST_MINIO" || command -v minio >/dev/null || test -x $(VENV)/minio/bin/minio \
		|| { command -v micromamba >/dev/null || { echo "Installing MinIO needs micromamba."; exit 1; }; \
		micromamba create --quiet --yes --prefix "$(abspath $(VENV))/minio" \
			--override-channels --channel conda-forge minio-server; }

test: $(VENV)/dev.stamp
	@$(MAKE) --no-print-directory minio 2>/dev/null || echo "No MinIO, so the bucket tests run on moto's server."
	$(PYTEST) -m "not heavy"

test-heavy: $(VENV)/dev.stamp $(VENV)/heavy.stamp
	$(PYTEST) -m heavy

test-all: test test-heavy

test-oldest: $(OLDEST)/oldest.stamp
	@$(MAKE) --no-print-directory minio 2>/dev/null || echo "No MinIO, so the bucket tests run on moto's server."
	PATH="$$PATH:$(abspath $(VENV))/minio/bin" $(OLDEST)/bin/python -m pytest $(OLDEST_TESTS)

$(OLDEST)/oldest.stamp: pyproject.toml constraints-oldest.txt
	@$(PYTHON) -c 'import sys; sys.version_info[:2] == (3, 11) or sys.exit("The oldest versions need Python 3.11. Name it, as in: make PYTHON=python3.11 test-oldest")'
	$(PYTHON) -m venv $(OLDEST)
	$(OLDEST)/bin/python -m pip install --quiet --disable-pip-version-check -c constraints-oldest.txt -e ".[all]" $(OLDEST_TOOLS)
	@touch $@

soak: $(VENV)/dev.stamp
	PYTHONPATH=tests $(BIN)/python -m simulator $(SEEDS) --first $(FIRST)

soak-kill: $(VENV)/dev.stamp
	PYTHONPATH=tests $(BIN)/python -m interruption.kill_rounds $(ROUNDS)

soak-cluster: $(VENV)/dev.stamp
	PYTHONPATH=tests $(BIN)/python -m cluster_soak

bench: $(VENV)/dev.stamp $(VENV)/heavy.stamp minio
	PYTHONPATH=tests $(BIN)/python benchmarks/overhead --repeats $(REPEATS) $(PARTS)

bench-scale: $(VENV)/dev.stamp
	$(BIN)/python benchmarks/scale --repeats $(REPEATS) $(OPTIONS) $(PARTS)

bench-cluster: $(VENV)/dev.stamp
	$(BIN)/python benchmarks/cluster.py --repeats $(REPEATS) $(OPTIONS)

bench-turnover: $(VENV)/dev.stamp $(VENV)/heavy.stamp
	$(BIN)/python benchmarks/turnover.py --repeats $(REPEATS)

bench-slurm: $(VENV)/dev.stamp
	PYTHONPATH=tests $(BIN)/python benchmarks/slurm.py

bench-commands: $(VENV)/dev.stamp
	$(BIN)/python benchmarks/commands.py

bench-methods: $(VENV)/dev.stamp
	$(BIN)/python benchmarks/methods.py $(PARTS)

bench-quality: $(RIVALS)/rivals.stamp
	@test -d "$(CURVES)" || { echo "Name the curves' folder: make bench-quality CURVES=FOLDER"; exit 1; }
	$(RIVALS)/bin/python benchmarks/quality "$(CURVES)" $(OPTIONS)
	$(RIVALS)/bin/python benchmarks/quality/latency.py

# Syne Tune needs the package xgboost, whose files would overwrite those of xgboost-cpu in $(VENV).
$(RIVALS)/rivals.stamp: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(RIVALS)
	$(RIVALS)/bin/python -m pip install --quiet --disable-pip-version-check -c constraints.txt -e ".[optuna]" matplotlib syne-tune
	@touch $@

bench-training: $(VENV)/dev.stamp $(VENV)/heavy.stamp
	$(BIN)/python benchmarks/training.py $(OPTIONS)

bench-storage: $(VENV)/dev.stamp minio
	PYTHONPATH=tests $(BIN)/python benchmarks/storage.py

bench-dashboard: $(VENV)/dev.stamp $(RIVAL_DASHBOARD)/rival.stamp
	PYTHONPATH=tests $(BIN)/python benchmarks/dashboard.py --rival $(RIVAL_DASHBOARD)/bin/optuna-dashboard $(OPTIONS)

$(RIVAL_DASHBOARD)/rival.stamp: constraints.txt
	$(PYTHON) -m venv $(RIVAL_DASHBOARD)
	$(RIVAL_DASHBOARD)/bin/python -m pip install --quiet --disable-pip-version-check -c constraints.txt optuna-dashboard
	@touch $@

lint: $(VENV)/dev.stamp $(VENV)/node/tools.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(WEB_BIN)/tsc
	$(WEB_BIN)/prettier --print-width 100 --check "$(WEB)/*.{js,ts,css}"

$(VENV)/node/tools.stamp: Makefile | $(BIN)/pip
	@command -v npm >/dev/null || { echo "Checking the front end needs Node.js and npm."; exit 1; }
	npm install --silent --no-audit --no-fund --no-package-lock --prefix $(VENV)/node $(WEB_TOOLS)
	@touch $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("steadytune needs Python 3.11 or newer. Name one, as in: make PYTHON=python3.12 ...")'
	$(PYTHON) -m venv $(VENV)

# A stamp says that the extra of its name is installed.
$(VENV)/%.stamp: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) -e ".[$*]"
	@touch $@
