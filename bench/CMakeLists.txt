# The benchmarks use the public API alone, and are the only code that links the peers. None is built by default.
file(GLOB common CONFIGURE_DEPENDS common/*.cpp)
add_library(bench_common STATIC EXCLUDE_FROM_ALL ${common})
target_include_directories(bench_common PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(bench_common PUBLIC sparloom::sparloom fmt::fmt Threads::Threads)

add_subdirectory(gpu)
add_subdirectory(cpu)

add_executable(bench_export EXCLUDE_FROM_ALL export/main.cpp)
target_compile_definitions(bench_export PRIVATE SPARLOOM_EXAMPLES="${PROJECT_SOURCE_DIR}/examples")
target_link_libraries(bench_export PRIVATE bench_common ${CMAKE_DL_LIBS})

add_executable(bench_barriers EXCLUDE_FROM_ALL barriers/main.cpp)
target_compile_definitions(bench_barriers PRIVATE SPARLOOM_EXAMPLES="${PROJECT_SOURCE_DIR}/examples")
target_link_libraries(bench_barriers PRIVATE bench_common)
