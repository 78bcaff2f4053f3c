PYTHON ?= python3
BIN := .venv/bin
# uv installs exactly what uv.lock says. It lives inside .venv, so nothing else on the machine changes.
SYNC := $(BIN)/uv sync --quiet --locked --inexact --compile-bytecode

.PHONY: setup demo test lint bench-setup bench

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet 'uv>=0.8'

setup: $(BIN)/uv
	$(SYNC)

demo: setup
	$(BIN)/folkrec demo

test: setup
	$(BIN)/pytest -q -n auto --dist worksteal

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench-setup: $(BIN)/uv
	$(SYNC) --group bench

# make bench LASTFM=path/to/hetrec2011-lastfm-2k [ONLY="tucker ingest"]
bench: bench-setup
	$(BIN)/python workflows/benchmarks/speed.py $(if $(LASTFM),--lastfm $(LASTFM)) $(ONLY)
