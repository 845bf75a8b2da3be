find_package(GTest REQUIRED)
include(GoogleTest)

file(GLOB support CONFIGURE_DEPENDS support/*.cpp)
add_library(test_support STATIC ${support})
target_link_libraries(test_support PUBLIC sparloom_internals GTest::gmock)

# One program for each folder, from its *_test.cpp files and the helpers beside them.
foreach(folder ir passes codegen runtime frontend)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  if(NOT SPARLOOM_WITH_LLVM)
    list(FILTER sources EXCLUDE REGEX "/tests/(codegen/llvm|runtime/cpu)/")
  endif()
  if(sources)
    add_executable(${folder}_tests ${sources})
    target_link_libraries(${folder}_tests PRIVATE test_support GTest::gmock_main)
    target_link_options(${folder}_tests PRIVATE LINKER:--gc-sections LINKER:--as-needed)
    if(NOT folder STREQUAL frontend)
      sparloom_test(${folder} ${folder}_tests)
    endif()
  endif()
endforeach()

# These take most of the time, so they run in parts, side by side.
foreach(part RANGE 5)
  sparloom_test(frontend_${part} ${CMAKE_COMMAND} -E env GTEST_TOTAL_SHARDS=6 GTEST_SHARD_INDEX=${part}
                $<TARGET_FILE:frontend_tests>)
endforeach()

find_package(Eigen3 REQUIRED NO_MODULE)
target_link_libraries(frontend_tests PRIVATE Eigen3::Eigen)

set_source_files_properties(runtime/cuda/api_test.cpp PROPERTIES COMPILE_OPTIONS -isystem/usr/local/cuda/include)

# These skip unless SPARLOOM_HUGE_TESTS is set: they take gigabytes or minutes.
sparloom_test(huge frontend_tests --gtest_filter=*Huge*)
set_tests_properties(huge PROPERTIES LABELS huge SKIP_REGULAR_EXPRESSION "PASSED  . 0 tests")

# The old releases of NVRTC that ./dev installs.
foreach(version 12.0.76 12.1.105)
  sparloom_test(nvrtc_${version} ${CMAKE_COMMAND} -E env
                SPARLOOM_NVRTC=.venv/nvrtc-${version}/nvidia/cuda_nvrtc/lib/libnvrtc.so.12
                $<TARGET_FILE:frontend_tests> --gtest_filter=*CompilesWithNvrtc*)
  set_tests_properties(nvrtc_${version} PROPERTIES SKIP_REGULAR_EXPRESSION "NVRTC was not found")
endforeach()

# These use the shared library as a host would.
if(SPARLOOM_WITH_LLVM)
  file(GLOB programs CONFIGURE_DEPENDS compat/*.c compat/*.cpp)
  foreach(source ${programs})
    cmake_path(GET source STEM name)
    add_executable(compat_${name} ${source})
    target_link_libraries(compat_${name} PRIVATE sparloom::sparloom)
    sparloom_test(compat_${name} compat_${name})
  endforeach()

  add_executable(another_llvm host/another_llvm.c)
  target_include_directories(another_llvm PRIVATE ${PROJECT_SOURCE_DIR}/frontend/include)
  target_link_libraries(another_llvm PRIVATE ${CMAKE_DL_LIBS})
  if(TARGET LLVM)
    foreach(order before after)
      sparloom_test(another_llvm_${order} another_llvm $<TARGET_FILE:sparloom> $<TARGET_FILE:LLVM> ${order})
    endforeach()
  endif()

  if(SPARLOOM_WITH_PYTHON)
    sparloom_test(python python3 -m pytest -q -rs -p no:cacheprovider tests/python tests/compat)
  endif()
endif()

# These use the built command and the installed package as a user would. They need .ci/requirements.txt.
foreach(folder cli install)
  sparloom_test(${folder} python3 -m pytest -q -rs -p no:cacheprovider tests/${folder})
endforeach()

if(SPARLOOM_FUZZ)
  add_subdirectory(fuzz)
endif()

# Gives clang-tidy a compile command for the sources that only other builds compile.
file(GLOB built_elsewhere CONFIGURE_DEPENDS fuzz/*.cpp install/*.cpp)
add_library(built_elsewhere OBJECT EXCLUDE_FROM_ALL ${built_elsewhere})
target_compile_definitions(built_elsewhere PRIVATE SPARLOOM_FUZZ_FORMAT="mtx")
target_link_libraries(built_elsewhere PRIVATE sparloom_internals)
