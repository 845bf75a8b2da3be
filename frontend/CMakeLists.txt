sparloom_folder(frontend EXCLUDE "^(cli|python)/")
target_include_directories(sparloom_frontend PUBLIC include)
target_compile_definitions(sparloom_frontend PRIVATE SPARLOOM_VERSION="${PROJECT_VERSION}")
target_link_libraries(sparloom_frontend PUBLIC sparloom_llvm nlohmann_json::nlohmann_json ZLIB::ZLIB)
if(SPARLOOM_WITH_ZIP)
  set_source_files_properties(io/zip.cpp PROPERTIES COMPILE_DEFINITIONS SPARLOOM_WITH_ZIP)
  target_link_libraries(sparloom_frontend PUBLIC PkgConfig::libzip)
endif()

set(folders sparloom_ir sparloom_passes sparloom_codegen sparloom_runtime sparloom_frontend)

add_library(sparloom SHARED)
add_library(sparloom::sparloom ALIAS sparloom)
target_link_libraries(sparloom PRIVATE ${folders})
target_link_options(sparloom PRIVATE LINKER:--exclude-libs,ALL LINKER:--gc-sections LINKER:--as-needed
                                    LINKER:--build-id=sha1)
target_link_options(sparloom PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map)
set_target_properties(sparloom PROPERTIES VERSION ${PROJECT_VERSION}
                                          SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
target_include_directories(sparloom PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_compile_features(sparloom PUBLIC cxx_std_20)

# The same objects with their internals in reach, for the tests.
add_library(sparloom_internals STATIC EXCLUDE_FROM_ALL)
target_link_libraries(sparloom_internals PUBLIC ${folders})

add_subdirectory(cli)
if(SPARLOOM_WITH_PYTHON)
  add_subdirectory(python)
endif()
