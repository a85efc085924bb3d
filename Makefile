# make auto DATA=my-corpus OUT=results MINUTES=10
# make sweep N=3845 DATA=my-corpus SPACE=paper WORKERS=8 EXACT=1
# make setup PYTHON=python3.15 CUDA=1
N ?= 20
K ?=
SPACE ?= paper
DATA ?= storage/demo
OUT ?= storage/auto
MINUTES ?= 10
SHARED ?= ../shared

BIN := .venv/bin
RUN := $(BIN)/stance-sweep
PIP := $(BIN)/python -m pip install --quiet -c constraints.txt
# Paths reach the shell as variables, which preserves spaces and quotes in them.
override DATA := $(patsubst ~/%,$(HOME)/%,$(DATA))
override OUT := $(patsubst ~/%,$(HOME)/%,$(OUT))
export DATA SPACE OUT
WITH_WORKERS := $(if $(WORKERS),--workers $(WORKERS))
WITH_K := $(if $(K),-k $(K))

.PHONY: auto sweep setup top export confirm report dashboard test test-fast lint bench lowest installs

sweep: setup $(filter storage/demo,$(DATA))
	@$(RUN) run "$$DATA" --space "$$SPACE" --trials $(N) $(WITH_WORKERS) \
		$(if $(filter-out 0 no false,$(EXACT)),--exact)

auto: setup $(filter storage/demo,$(DATA))
	@$(RUN) auto "$$DATA" --out "$$OUT" --minutes $(MINUTES) $(WITH_WORKERS)

setup: .venv/installed

# A Python that is named on the command line replaces one that is already there.
ifeq ($(origin PYTHON),command line)
.PHONY: $(shell PYTHON='$(PYTHON)' .ci/venv --has .venv || echo .venv/installed)
endif

# node2vec and fastnode2vec are references for tests and benchmarks; their pins would move numpy.
.venv/installed: pyproject.toml constraints.txt .python-version
	@.ci/venv .venv constraints.txt
	$(PIP) -e ".[dev]"
	$(PIP) --no-deps node2vec fastnode2vec
	$(RUN) install-gensim
	@touch $@

storage/demo: | setup
	@$(RUN) demo $@

top export: setup
	@$(RUN) $@ $(WITH_K)

confirm: setup
	@$(RUN) confirm $(WITH_K) $(WITH_WORKERS)

report dashboard: setup
	@$(RUN) $@

test: setup
	$(BIN)/pytest -n 2 --dist loadfile

test-fast: setup
	$(BIN)/pytest -n 2 --dist loadfile -m "not slow"

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

# These install into temporary directories, and take minutes.
lowest: setup
	$(BIN)/python tests/installs/check.py lowest

installs: setup
	$(BIN)/python tests/installs/check.py wheel git

# make bench BENCH="exact graph" runs some of them.
BENCH ?= exact screening estimate_accuracy targets prevalence label_errors commands graph coordinator
bench: setup
	@for name in $(BENCH); do $(BIN)/python tests/benchmarks/$$name.py --shared $(SHARED) || exit; done
