PYTHON ?= python3
BIN := .venv/bin

.PHONY: install book check test lint chapters sensitive suite pdf mutations lab notebooks bench gpu-check colab

# make.py has the targets that work without make, and describes them: python3 make.py --help
install:
	@$(PYTHON) make.py install

book: install
	@$(PYTHON) make.py book $(BOOK_ARGS)

check test lint chapters sensitive suite: install
	@$(PYTHON) make.py $@

pdf: install  ## Build the site, and print it with Chromium to _build/genbounds.pdf
	$(BIN)/python -m genbounds.book.running.pdf

mutations: install  ## Show that nbval notices a changed parameter or formula, in every chapter
	ALL_MUTATIONS=1 OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 8 tests/system/test_mutations.py

lab:  ## Open copies of the chapters, in lab/, in JupyterLab; LAB_ARGS is passed on
	@$(PYTHON) make.py install lab
	mkdir -p lab
	cd notebooks && for each in *.ipynb; do [ -e ../lab/$$each ] || cp $$each ../lab; done
	PATH="$(CURDIR)/$(BIN):$$PATH" jupyter lab --allow-root --LabApp.default_url=/lab/tree/lab $(LAB_ARGS)

notebooks: install  ## Rewrite each .ipynb from its .py; CHAPTERS="a b" picks some
	$(BIN)/genbounds accept $(CHAPTERS)

BENCHMARKS ?= fast_paths recorder first_run scaling files optimiser sweep influence

bench:  ## Time the fast paths against their peers; BENCHMARKS="a b" picks some
	@$(PYTHON) make.py install bench
	@for each in $(BENCHMARKS); do $(BIN)/python benchmarks/$$each.py || exit; echo; done

gpu-check: install  ## Test a GPU and time it against the CPU; GPU_ARGS is passed on
	$(BIN)/python benchmarks/gpu.py $(GPU_ARGS)

colab: install  ## Run three downloaded chapters under Colab's versions; COLAB_PYTHON names a Python 3.13
	$(BIN)/python tests/install/as_on_colab.py $(COLAB_PYTHON)
