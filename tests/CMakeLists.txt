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
    add_test(NAME ${folder} COMMAND ${folder}_tests WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  endif()
endforeach()
