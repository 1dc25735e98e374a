# Sourced by the scripts beside it: moves to the project's root and defines how environments are made.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

export ORT_DISABLE_TELEMETRY=1 OPENVINO_TELEMETRY_OPTOUT=1
# The tests start hundreds of interpreters, and each would otherwise compile what it imports.
export UV_COMPILE_BYTECODE=1
unset PYTHONDONTWRITEBYTECODE
# uv does not read pip's settings.
if [[ -n ${PIP_CERT:-} ]]; then export SSL_CERT_FILE=${SSL_CERT_FILE:-$PIP_CERT}; fi
if [[ -n ${PIP_INDEX_URL:-} ]]; then export UV_DEFAULT_INDEX=${UV_DEFAULT_INDEX:-$PIP_INDEX_URL}; fi

PYTHON=${PYTHON:-python3}

if ! UV=$(command -v uv); then
  UV=$PWD/.venv-uv/bin/uv
  if [[ ! -x $UV ]]; then
    "$PYTHON" -m venv .venv-uv
    .venv-uv/bin/python -m pip install --quiet --disable-pip-version-check uv
  fi
fi

# make_environment FOLDER INTERPRETER ARGUMENTS...: the arguments go to `uv pip install`.
make_environment() {
  [[ -x $1/bin/python ]] || "$UV" venv --quiet --python "$("$2" -c 'import sys; print(sys.executable)')" "$1"
  "$UV" pip install --quiet --python "$1/bin/python" "${@:3}"
}

# WebGPU on the CPU, once .ci/software-gpu has installed it. The wheel with WebGPU built in reports its nodes differently
# from the plugin, so it is tested too.
export_webgpu_environment() {
  if [[ -d .venv-mesa ]]; then
    eval "$(bash .ci/software-gpu)"
    make_environment .venv-webgpu "$PYTHON" numpy onnxruntime-webgpu
    export SHAPEFUZZ_TEST_WEBGPU_WHEEL_PYTHON=$PWD/.venv-webgpu/bin/python
  fi
}

# A real second provider. It overwrites the onnxruntime package, so it cannot share an environment.
export_provider_environment() {
  if [[ -z ${SHAPEFUZZ_TEST_PROVIDER_PYTHON:-} && $(uname -sm) == "Linux x86_64" ]]; then
    make_environment .venv-provider "$PYTHON" numpy onnxruntime-openvino
    export SHAPEFUZZ_TEST_PROVIDER_PYTHON=$PWD/.venv-provider/bin/python
  fi
}
