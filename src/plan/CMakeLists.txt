include(${PROJECT_SOURCE_DIR}/cmake/Json.cmake)
find_package(Threads REQUIRED GLOBAL)

target_sources(sateen_objects PRIVATE
  agreement.cpp
  devices.cpp
  plan_cache.cpp
  planner.cpp
  race.cpp
  scope.cpp
  scratch.cpp
  shortlist.cpp
  store.cpp
  store_format.cpp
  tuner.cpp
  tuning_key.cpp
  warnings.cpp)
target_link_libraries(sateen_objects PRIVATE nlohmann_json::nlohmann_json PUBLIC Threads::Threads)
