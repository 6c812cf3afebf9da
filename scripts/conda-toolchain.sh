# shellcheck shell=bash
# `use_toolchain FOLDER PACKAGE...` installs conda-forge's compilers and libraries there, and has CMake use only those.
# The environment is not activated, since that would add conda's own optimisation flags.
use_toolchain() {
  local folder=$1 micromamba=${MAMBA_EXE:-micromamba}
  shift
  if [[ $(cat "$folder/packages" 2>/dev/null) != "$*" ]]; then
    if ! command -v "$micromamba" >/dev/null; then
      echo "gpubench: this script needs micromamba: https://mamba.readthedocs.io" >&2
      exit 3
    fi
    rm -rf "$folder"
    "$micromamba" create --yes --quiet --prefix "$folder" --override-channels --channel conda-forge "$@"
    echo "$*" >"$folder/packages"
  fi
  unset CFLAGS CXXFLAGS CUDAFLAGS LDFLAGS CUDAARCHS CUDA_HOME CUDA_PATH CMAKE_ARGS
  export PATH=$folder/bin:$PATH CMAKE_PREFIX_PATH=$folder CMAKE_GENERATOR=Ninja
  export CC=$folder/bin/x86_64-conda-linux-gnu-gcc CXX=$folder/bin/x86_64-conda-linux-gnu-g++
  export CUDACXX=$folder/bin/nvcc CUDAHOSTCXX=$CXX
}
