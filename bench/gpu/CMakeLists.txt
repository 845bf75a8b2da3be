find_package(CUDAToolkit 12.5 QUIET)
if(NOT CUDAToolkit_FOUND OR NOT CUDAToolkit_NVCC_EXECUTABLE OR NOT TARGET CUDA::cusparse OR NOT TARGET CUDA::cublas)
  message(STATUS "No CUDA toolkit with cuSPARSE and cuBLAS, so no GPU benchmark")
  return()
endif()

# One small file is not worth enabling the CUDA language for, which would slow every configuration.
add_custom_command(
  OUTPUT by_hand.o
  COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} -std=c++17 -O3 -arch=all-major -Xcompiler -fPIC -c
          ${CMAKE_CURRENT_SOURCE_DIR}/by_hand.cu -o by_hand.o
  DEPENDS by_hand.cu by_hand.h)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(bench_gpu EXCLUDE_FROM_ALL ${sources} ${CMAKE_CURRENT_BINARY_DIR}/by_hand.o)
target_link_libraries(bench_gpu PRIVATE bench_common CLI11::CLI11 nlohmann_json::nlohmann_json CUDA::cudart
                                        CUDA::cusparse CUDA::cublas)
add_executable(bench_sparse EXCLUDE_FROM_ALL ../sparse/main.cpp ../sparse/peers.cpp machine.cpp)
target_link_libraries(bench_sparse PRIVATE bench_common CLI11::CLI11 CUDA::cudart CUDA::cusparse)
# So that the programs also run on another machine, whose toolkit is in the usual place.
set_target_properties(bench_gpu bench_sparse PROPERTIES BUILD_RPATH /usr/local/cuda/lib64)
# The host's reference products would otherwise take longer than the timings.
set_source_files_properties(matrix_workloads.cpp PROPERTIES COMPILE_OPTIONS $<$<NOT:$<CONFIG:Debug>>:-ftree-vectorize>)
