find_package(GTest REQUIRED)
include(GoogleTest)

file(GLOB support CONFIGURE_DEPENDS support/*.cpp)

# One program for each folder, from its *_test.cpp files and the helpers beside them.
foreach(folder ir passes codegen runtime frontend)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  if(NOT SPARLOOM_WITH_LLVM)
    list(FILTER sources EXCLUDE REGEX "/tests/(codegen/llvm|runtime/cpu)/")
  endif()
  if(sources)
    add_executable(${folder}_tests ${sources} ${support})
    target_link_libraries(${folder}_tests PRIVATE sparloom_internals GTest::gmock_main)
    target_link_options(${folder}_tests PRIVATE LINKER:--gc-sections LINKER:--as-needed)
    sparloom_test(${folder} ${folder}_tests)
  endif()
endforeach()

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
