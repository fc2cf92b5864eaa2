# shellcheck shell=bash
# Stages of scripts/test that build the C++ tests in another way, each in a folder of its own.

# build_variant NAME "COMPILER FLAGS" CMAKE_ARGUMENT...
# The GPU's kernels are NVRTC's work, whatever compiles the library, so their tests are left out.
build_variant() {
  cmake -S . -B "build/$1" -G Ninja --log-level=WARNING -DSATEEN_TESTS=ON -DCMAKE_UNITY_BUILD=ON \
    -DSATEEN_TESTS_EXCLUDE='/(gpu|compile)_test' -DCMAKE_BUILD_TYPE=None \
    -DCMAKE_CXX_FLAGS="-O1 $2" "${@:3}"
  cmake --build "build/$1" --target sateen_tests
}

# Instrumented kernels are slow to compile, so this has only the machine's best Highway target,
# and few optimisations.
stage_sanitizers() {
  local checks=address,undefined,float-cast-overflow
  build_variant sanitizers \
    "-Og -g1 -fsanitize=$checks -fno-sanitize-recover=all -march=native -DHWY_COMPILE_ONLY_STATIC"
  UBSAN_OPTIONS=print_stacktrace=1 run_ctest build/sanitizers
}

stage_clang() {
  install_system_packages clang
  build_variant clang "" -DCMAKE_CXX_COMPILER=clang++ -DSATEEN_WERROR=ON
  run_ctest build/clang
}

# unpack_arm64 FOLDER PACKAGE... leaves the system's own packages and architectures as they are.
unpack_arm64() (
  [[ -d $1/usr ]] && return
  mkdir -p "$1/apt/lists/partial"
  cd "$1/apt" || return
  local package apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64
    -o "Dir::State::Lists=$PWD/lists" -o Dir::State::Status=/dev/null -o "Dir::Cache=$PWD")
  "${apt[@]}" update
  "${apt[@]}" download "${@:2}"
  for package in *.deb; do dpkg-deb --extract "$package" ..; done
)

stage_neon() {
  local libraries=$PWD/build/arm64
  install_system_packages g++-aarch64-linux-gnu qemu-user
  unpack_arm64 "$libraries" libhwy1 libhwy-dev libgtest-dev libgmock-dev
  build_variant neon "" -DCMAKE_TOOLCHAIN_FILE=cmake/Aarch64.cmake -DSATEEN_WERROR=ON \
    -DCMAKE_PREFIX_PATH="$libraries/usr"
  # The host's NVRTC cannot be loaded, and each of the largest problems takes minutes to emulate.
  local large='65535|EitherSide|EveryMap|OtherLibraries|SeveralBlocks|ManyTiny|LongSums|MergedTasks'
  run_ctest build/neon --exclude-regex "^(KernelCache|Compiler)\.|$large"
}
