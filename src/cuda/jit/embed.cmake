# Writes OUTPUT, a C++ file that holds the text of the device code in DIRECTORY. Each file has
# the name by which the host would include it.
file(GLOB_RECURSE names RELATIVE "${DIRECTORY}" "${DIRECTORY}/*.cuh" "${DIRECTORY}/*.h")
set(entries "")
foreach(name IN LISTS names)
  file(READ "${DIRECTORY}/${name}" text)
  string(APPEND entries "      {\"cuda/kernels/${name}\", R\"embedded(${text})embedded\"},\n")
endforeach()
file(WRITE "${OUTPUT}" "#include \"cuda/jit/compiler.h\"

namespace sateen::detail::cuda {

const std::vector<KernelFile>& kernel_files() {
  static const std::vector<KernelFile> files = {
${entries}  };
  return files;
}

}  // namespace sateen::detail::cuda
")
