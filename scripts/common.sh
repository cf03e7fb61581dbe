# Shared by the scripts: installs what is missing, and builds into build/. For bash to source.

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
checkout=$PWD
source scripts/packages.sh
source scripts/newer-libraries.sh

# build TARGET...
build_directory=build
build_options=()
build() {
  install_build_packages
  local options=("${build_options[@]}")
  [[ -f $build_directory/CMakeCache.txt ]] || options+=(-G Ninja)
  [[ -z ${CI:-} ]] || options+=(-DKILN_WERROR=ON)
  cmake -S . -B "$build_directory" --log-level=WARNING "${options[@]}" >/dev/null
  cmake --build "$build_directory" --parallel "$(nproc)" --target "$@"
}

# python_environment NAME REQUIREMENT...: makes build/NAME a virtual environment that has them.
python_environment() {
  local python=python3
  if is_known_system; then
    install_packages python3-venv
    python=/usr/bin/python3
  fi
  [[ -x build/$1/bin/pip ]] || "$python" -m venv "build/$1"
  "build/$1/bin/pip" install --quiet "${@:2}"
}

# Has `build` make the Python package too, for an environment that can test it.
python_test_tools=('ml_dtypes>=0.5' 'nanobind==3.1.*' 'nanobind-backend==1.*' 'numpy>=2.1'
  'pytest==9.*' 'pytensor==2.38.*; python_version >= "3.11"')
provide_python() {
  install_build_packages
  python_environment python-tools --no-compile "${python_test_tools[@]}"
  build_options+=(-DKILN_PYTHON=ON "-DPython_EXECUTABLE=$PWD/build/python-tools/bin/python")
}

# conda_environment FOLDER ARGUMENT...: has packages of conda-forge there. It is made again when the
# arguments change.
conda_environment() {
  [[ $(cat "$1/arguments" 2>/dev/null) != "${*:2}" ]] || return 0
  if ! has_program micromamba; then
    echo "This script installs packages with micromamba, which is not on PATH" >&2 && exit 1
  fi
  rm -rf "$1"
  micromamba create --yes --prefix "$1" --override-channels --channel conda-forge "${@:2}" >/dev/null
  echo "${*:2}" >"$1/arguments"
}

# remove_compilers_rpath FOLDER: conda-forge's GCC would have all that it links search FOLDER/lib.
remove_compilers_rpath() { sed -i 's/%{!static:-rpath [^}]*}//' "$1"/lib/gcc/*/*/specs; }

# provide_frameworks VERSIONS: makes build/frameworks-VERSIONS, a Python with every framework that
# has an adapter. conda-forge has the Pythons, and a PyTorch that brings no CUDA libraries.
provide_frameworks() {
  local folder=$PWD/build/frameworks-$1 conda pip
  local cuda=('nvidia-cuda-nvrtc==13.5.*' 'nvidia-cuda-runtime==13.5.*')
  case $1 in
  newest)
    conda=(python=3.13 pytorch-cpu=2.14)
    pip=('triton==3.9.*' 'jax==0.12.*' 'numba==0.68.*' 'cupy-cuda13x==14.3.*' 'warp-lang==1.20.*'
      'cuda-bindings==13.5.*' 'cuda-core==1.3.*' 'pytensor==3.4.*' 'pymc==6.5.*' "${cuda[@]}"
      'nanobind-backend==1.*' 'transformers==5.*')
    ;;
  oldest)
    conda=(python=3.10 pytorch-cpu=2.10)
    pip=(triton==3.6.0 jax==0.6.2 numba==0.64.0 cupy-cuda13x==14.0.1 warp-lang==1.12.1
      cuda-bindings==13.1.1 "${cuda[@]}")
    ;;
  newest-torch) # conda-forge does not have it yet.
    conda=(python=3.13)
    pip=('torch==2.16.*' numpy)
    ;;
  *) echo "The versions must be newest, oldest or newest-torch, not $1" >&2 && exit 2 ;;
  esac
  install_packages g++ openssl
  conda_environment "$folder" "${conda[@]}" setuptools uv
  UV_NATIVE_TLS=1 "$folder/bin/uv" pip install --quiet --python "$folder/bin/python" \
    "${pip[@]}" 'pytest==9.*' pytest-xdist
}

# Builds the Python package, and puts it on PYTHONPATH.
provide_package() {
  provide_python
  build kiln-python
  rm -rf build/site
  cmake --install build --prefix "$PWD/build/site" --component python >/dev/null
  export PYTHONPATH=$PWD/build/site
}

# Puts SeaweedFS, which is an S3 server, on PATH. No distribution has a package of one.
provide_s3_server() {
  conda_environment "$PWD/build/seaweedfs" seaweedfs=4.18
  PATH=$PATH:$PWD/build/seaweedfs/bin
}

# counter KILN NAME: one of the daemon's counters.
counter() { "$1" stats --json | sed -n "s/^  \"$2\": \([0-9]*\).*/\1/p"; }
