# Each program checks its own result, so each is also a test.
file(GLOB programs CONFIGURE_DEPENDS *.c *.cpp)
foreach(source ${programs})
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE sparloom::sparloom m ${CMAKE_DL_LIBS})
  sparloom_test(example_${name} ${name})
endforeach()
