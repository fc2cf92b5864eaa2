# Provides nlohmann_json::nlohmann_json: the system's package if there is one, else release 3.11.3.
include_guard(GLOBAL)

find_package(nlohmann_json 3.10 CONFIG QUIET GLOBAL)
if(nlohmann_json_FOUND)
  message(STATUS "nlohmann-json ${nlohmann_json_VERSION}: ${nlohmann_json_DIR}")
  return()
endif()

message(STATUS "nlohmann-json is not installed (Debian: nlohmann-json3-dev); downloading 3.11.3")
include(FetchContent)
FetchContent_Declare(nlohmann_json
  URL https://github.com/nlohmann/json/releases/download/v3.11.3/json.tar.xz
  URL_HASH SHA256=d6c65aca6b1ed68e7a182f4757257b107ae403032760ed6ef121c9d55e81757d
  SYSTEM)
FetchContent_MakeAvailable(nlohmann_json)
