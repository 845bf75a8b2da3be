# MKL is an optional peer: point SPARLOOM_MKL_DIR at a prefix that holds it, such as conda-forge's mkl-devel.
set(SPARLOOM_MKL_DIR "$ENV{MKLROOT}" CACHE PATH "Where the CPU benchmark finds MKL")
# With unaligned loops, Eigen's speed moves by a fifth with where the linker puts them.
set(SPARLOOM_EIGEN_FLAGS "-O3;-march=native;-falign-loops=64" CACHE STRING "How the CPU benchmark compiles its peers")

find_package(Eigen3 QUIET NO_MODULE)
find_package(OpenMP QUIET COMPONENTS CXX)
if(NOT SPARLOOM_WITH_LLVM OR NOT Eigen3_FOUND OR NOT OpenMP_CXX_FOUND)
  return()
endif()

add_executable(bench_cpu EXCLUDE_FROM_ALL main.cpp race.cpp contest.cpp workloads.cpp loop_shapes.cpp eigen.cpp
                                          plain_loops.cpp new_patterns.cpp)
target_link_libraries(bench_cpu PRIVATE bench_common CLI11::CLI11 Eigen3::Eigen OpenMP::OpenMP_CXX)
# g++ 12 warns about its own AVX-512 headers.
set_source_files_properties(eigen.cpp PROPERTIES COMPILE_DEFINITIONS NDEBUG COMPILE_OPTIONS
                            "${SPARLOOM_EIGEN_FLAGS};$<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>")
set_source_files_properties(plain_loops.cpp PROPERTIES COMPILE_OPTIONS "${SPARLOOM_EIGEN_FLAGS}")

if(SPARLOOM_MKL_DIR)
  target_sources(bench_cpu PRIVATE mkl.cpp)
  target_compile_definitions(bench_cpu PRIVATE SPARLOOM_BENCH_MKL)
  target_include_directories(bench_cpu SYSTEM PRIVATE ${SPARLOOM_MKL_DIR}/include)
  # MKL shares Eigen's OpenMP threads, and its libraries need each other.
  foreach(part intel_lp64 gnu_thread core)
    target_link_libraries(bench_cpu PRIVATE ${SPARLOOM_MKL_DIR}/lib/libmkl_${part}.so)
  endforeach()
  target_link_options(bench_cpu PRIVATE LINKER:--no-as-needed)
endif()
