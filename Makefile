# Each target does its own set-up. Start with `make demo`, `make check` or `make test`.

BIN := .venv/bin
UV := $(or $(shell command -v uv 2>/dev/null),.tools/bin/uv)
# The Pythons for which every package in constraints.txt has a wheel.
PYTHONS := >=3.11,<3.15
# uv's "auto" would also bring gigabytes of libraries for any Intel graphics, which fedrig does not use.
TORCH_BACKEND := $(if $(shell command -v nvidia-smi 2>/dev/null),auto,cpu)
HAS_DOCKER := docker version >/dev/null 2>&1
DOCKER_SUITS := $(BIN)/python -c 'from fedrig.launch.compose import docker_problem; raise SystemExit(docker_problem())'
CONTAINER_BENCHMARKS := $(addprefix bench-,fidelity pool dashboard faults soak profile link-traces bottleneck tcp tcp-fit network-study busy \
	startup kubernetes lora secure-aggregation)
PLAIN_BENCHMARKS := $(addprefix bench-,superlink traces arm64 release buffer sharing kernel many-workers step-times studies)

.PHONY: demo docs check test test-quick test-waiting test-computing lint setup supported-machine images proto
.PHONY: bench-simulator $(CONTAINER_BENCHMARKS) $(PLAIN_BENCHMARKS)

demo: setup
	@if $(HAS_DOCKER) && deploy/offline/prepare.sh && $(DOCKER_SUITS); then $(BIN)/fedrig run demo --on docker; \
	else echo "Containers cannot be had here, so the workers are local processes."; $(BIN)/fedrig run demo --on local; fi

# The quick tests need no Docker, browser or network. A slow test belongs in another folder.
QUICK_TESTS := $(addprefix tests/,algorithms compression devices experiment parts pins rounds simulator lab/test_manual.py)

check:
	@$(MAKE) --no-print-directory --jobs 2 --keep-going lint test-quick

test-quick: setup
	$(BIN)/pytest --quiet -m "not docker" $(QUICK_TESTS)

# Tests that mostly wait, on Docker or on a deadline, run beside the ones that compute. The demo's timing is
# checked closely, so it has the machine to itself.
DEMO_TESTS := tests/containers/test_compose_up.py
WAITING_TESTS := $(addprefix tests/,containers fleets kubernetes network studies/test_cluster.py)

test:
	@$(MAKE) --no-print-directory --jobs 2 --keep-going test-waiting test-computing
	$(BIN)/pytest $(DEMO_TESTS)

test-waiting: setup images
	$(BIN)/pytest $(WAITING_TESTS) --ignore $(DEMO_TESTS)

test-computing: lint docs
	nice -n 10 $(BIN)/pytest $(addprefix --ignore ,$(WAITING_TESTS))

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# The manual as a site, from site/index.html. A broken link or anchor, or any other warning, fails it.
docs: setup
	$(BIN)/python -m sphinx --quiet --fail-on-warning --fresh-env --doctree-dir site/.doctrees docs site

setup: $(BIN)/fedrig

$(BIN)/fedrig: pyproject.toml constraints.txt | supported-machine $(UV)
	$(UV) venv --quiet --allow-existing --python '$(PYTHONS)' .venv
	@$(UV) pip install --quiet --python .venv --torch-backend $(TORCH_BACKEND) --constraint constraints.txt torch torchvision 2>/dev/null \
		|| echo "PyTorch's own index does not answer, so PyTorch comes from the usual one. On Linux that is the build with CUDA, which is several gigabytes larger."
	$(UV) pip install --quiet --python .venv --compile-bytecode --constraint constraints.txt --editable '.[fanova,kubernetes,mlflow,ray,tensorboard]' --group dev --group docs
	@touch $@

supported-machine:
	@if [ "$$(uname -sm)" = "Darwin x86_64" ]; then \
		echo "PyTorch has no build for Intel Macs. Run 'docker compose up', which needs no set-up." >&2; \
		echo "On an Apple chip, this means that the terminal runs under Rosetta: use one that does not." >&2; exit 2; fi

.tools/bin/uv:
	@python3 -m venv .tools || { \
		echo "Set-up needs uv, or a python3 with venv. On Debian and Ubuntu: sudo apt install python3-venv" >&2; exit 2; }
	.tools/bin/pip install --quiet uv

# The Compose plugin and the base images: pulled, or built here where no registry answers.
images:
	@if $(HAS_DOCKER); then deploy/offline/prepare.sh; fi

proto: setup
	PATH="$(BIN):$$PATH" $(BIN)/python -m grpc_tools.protoc --proto_path=core --python_out=core --grpc_python_out=core \
		--mypy_out=quiet:core --mypy_grpc_out=quiet:core core/fedrig_core/net/rig.proto

# Benchmarks need a quiet machine.
$(CONTAINER_BENCHMARKS): bench-%: setup images
	$(BIN)/python -m benchmarks.$(subst -,_,$*)

$(PLAIN_BENCHMARKS): bench-%: setup
	$(BIN)/python -m benchmarks.$(subst -,_,$*)

bench-simulator: setup .venv-peers/ready
	$(BIN)/python -m benchmarks.simulator

.venv-peers/ready: benchmarks/peers.txt benchmarks/peers/overrides.txt | $(BIN)/fedrig
	$(UV) venv --quiet --allow-existing --python $(BIN)/python .venv-peers
	$(UV) pip install --quiet --python .venv-peers --compile-bytecode --requirement $< --override $(word 2,$^) \
		"torch==$$($(BIN)/python -c 'import torch; print(torch.__version__.split("+")[0])')"
	@touch $@
