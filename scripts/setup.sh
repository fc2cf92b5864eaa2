# shellcheck shell=bash
# Sets up a fresh machine; sourced by the other scripts. A step that is done is skipped.
#
# start_setup returns once C++ can be built, and leaves PyTorch downloading in the background;
# finish_setup builds the package meanwhile, then waits for the download.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=$root/.venv
export PIP_CONSTRAINT=$root/scripts/constraints.txt PIP_DISABLE_PIP_VERSION_CHECK=1
export PIP_BUILD_CONSTRAINT=$PIP_CONSTRAINT
# The packages are installed without bytecode, so every process would compile PyTorch anew.
unset PYTHONDONTWRITEBYTECODE
# CMake and pip would otherwise call one compiler by two names, which ccache takes for two.
export CXX=${CXX:-c++}

say() { printf '\n== %s (%d:%02d)\n' "$1" $((SECONDS / 60)) $((SECONDS % 60)) >&2; }
fail() { printf 'sateen: %s\n' "$1" >&2 && exit 1; }

# Starts a command in a process group of its own, so that a failure elsewhere can end all of it.
in_background() {
  set -m
  "$@" </dev/null &
  set +m
  trap end_background EXIT
}

end_background() {
  local job
  for job in $(jobs -pr); do kill -- "-$job" 2>/dev/null || true; done
}

has_header() { "$CXX" -E -x c++ -include "$1" /dev/null &>/dev/null; }

find_python() {
  local python check='
import ensurepip, os, sys, sysconfig
assert sys.version_info >= (3, 11) and os.path.exists(sysconfig.get_path("include") + "/Python.h")'
  for python in ${PYTHON:-} python3 python3.13 python3.12 python3.11 /usr/bin/python3; do
    if "$python" -c "$check" &>/dev/null; then echo "$python" && return; fi
  done
  return 1
}

chosen_python() {
  find_python || fail "Python 3.11 or later, with its headers and venv, is needed; name one in PYTHON"
}

# Whether what a Debian package provides is here, wherever it came from.
provided() {
  case $1 in
    g++) command -v "$CXX" ;;
    g++-aarch64-linux-gnu) command -v aarch64-linux-gnu-g++ ;;
    qemu-user) command -v qemu-aarch64 ;;
    ninja-build) command -v ninja ;;
    python3-dev | python3-venv) find_python ;;
    libhwy-dev) has_header hwy/base.h ;;
    nlohmann-json3-dev) has_header nlohmann/json_fwd.hpp ;;
    libstb-dev) has_header stb/stb_image_resize.h ;;
    libgtest-dev) has_header gtest/gtest.h ;;
    libgmock-dev) has_header gmock/gmock.h ;;
    libomp-dev) compgen -G '/usr/lib*/llvm*/lib/clang/*/include/omp.h' ||
      compgen -G '/usr/lib*/clang/*/include/omp.h' ;;
    *) command -v "$1" ;;
  esac >/dev/null
}

install_system_packages() {
  local package missing=() as_root=()
  for package in "$@"; do provided "$package" || missing+=("$package"); done
  ((${#missing[@]})) || return 0

  command -v apt-get >/dev/null ||
    fail "install your system's equivalents of these Debian packages, then try again: ${missing[*]}"
  if ((EUID != 0)); then
    sudo -n true 2>/dev/null ||
      fail "system packages are missing; run this, then try again: sudo apt-get install ${missing[*]}"
    as_root=(sudo -n)
  fi
  say "Installing ${missing[*]}"
  "${as_root[@]}" apt-get update -qq >&2
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq --no-install-recommends "${missing[@]}" >&2
}

# install_build_tools MORE_PACKAGE...
install_build_tools() {
  install_system_packages g++ cmake ninja-build ccache libhwy-dev nlohmann-json3-dev python3-dev \
    python3-venv "$@"
}

# Prints the requirements that pyproject.toml lists for each argument: "build", or an extra's name.
requirements() {
  "$venv/bin/python" - "$root/pyproject.toml" "$@" <<'PYTHON'
import pathlib, sys, tomllib
config = tomllib.loads(pathlib.Path(sys.argv[1]).read_text())
project = config["project"]
groups = {"build": config["build-system"]["requires"], **project["optional-dependencies"]}
print(*project["dependencies"], *(line for name in sys.argv[2:] for line in groups[name]), sep="\n")
PYTHON
}

install_requirements() {
  local IFS=- list stamp
  list=$venv/requirements-$*.txt stamp=$venv/installed-$*
  [[ $stamp -nt $root/pyproject.toml && $stamp -nt $PIP_CONSTRAINT ]] && return
  requirements "$@" >"$list"
  # Few of PyTorch's thousands of modules are ever imported, so none is compiled ahead.
  "$venv/bin/python" -m pip install --quiet --no-compile -r "$list" >&2
  touch "$stamp"
}

# start_setup "SYSTEM PACKAGES" EXTRA...
start_setup() {
  local packages python
  read -ra packages <<<"$1"
  shift
  install_build_tools "${packages[@]}"
  if ! "$venv/bin/python" -c 'import pip' &>/dev/null; then
    python=$(chosen_python)
    say "Creating .venv and downloading its packages, about 3 GB"
    "$python" -m venv --clear "$venv"
  fi
  export PATH=$venv/bin:$PATH
  install_requirements build cuda
  in_background install_requirements "$@"
  download=$!
}

finish_setup() {
  local stamp=$venv/installed-sateen wheels=$root/build/wheels
  local sources=("$root"/{CMakeLists.txt,pyproject.toml,cmake,include,src,python})
  if [[ ! -e $stamp || ! -d $wheels || -n $(find "${sources[@]}" -newer "$stamp" -print -quit) ]]; then
    say "Building Sateen"
    rm -rf "$stamp" "$wheels"
    touch "$stamp.new"
    python -m pip wheel --quiet --no-build-isolation --no-deps --wheel-dir "$wheels" "$root" >&2
    say "Waiting for the Python packages"
  fi
  wait "$download" || fail "pip could not install the Python packages; its message is above"
  if [[ ! -e $stamp ]]; then
    python -m pip install --quiet --no-deps --force-reinstall "$wheels"/*.whl >&2
    mv "$stamp.new" "$stamp"
  fi
}
