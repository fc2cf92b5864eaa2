# With CMAKE_UNITY_BUILD, compiles each folder's sources of a target as one file. Most of a small
# file's time goes to the standard headers, so a whole build is about three times as quick.
#
# Folders more than `depth` below the caller's count as their parent. Files whose path matches `apart`
# are compiled alone. Any other file's private names must differ from those of its neighbours.
function(sateen_unite_folders target apart depth)
  set_target_properties(${target} PROPERTIES UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources EXCLUDE REGEX "${apart}")
  foreach(source IN LISTS sources)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(RELATIVE_PATH folder)
    string(REPLACE "/" ";" names "${folder}")
    list(SUBLIST names 0 ${depth} names)
    list(JOIN names "_" group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()
