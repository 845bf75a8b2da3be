cmake_minimum_required(VERSION 3.25)
project(sparloom VERSION 0.1.0 LANGUAGES C CXX
        DESCRIPTION "A JIT compiler for sparse and gather kernels on GPUs and CPUs")

option(SPARLOOM_WITH_LLVM "Build the CPU back end" ON)
option(SPARLOOM_WITH_ZIP "Read and write .npz, with libzip" ON)
option(SPARLOOM_WITH_PYTHON "Build the Python package; needs nanobind" OFF)
option(SPARLOOM_BUILD_TESTS "Build the tests and the examples" ${PROJECT_IS_TOP_LEVEL})
option(SPARLOOM_FUZZ "Build the fuzzers; needs Clang and a sanitizer" OFF)

include(cmake/settings.cmake)
include(cmake/dependencies.cmake)

add_subdirectory(ir)
add_subdirectory(passes)
add_subdirectory(codegen)
add_subdirectory(runtime)
add_subdirectory(frontend)
include(cmake/install.cmake)

if(PROJECT_IS_TOP_LEVEL)
  add_subdirectory(bench)
endif()

if(SPARLOOM_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(examples)
endif()
