# Each program checks its own result, so each is also a test.
file(GLOB programs CONFIGURE_DEPENDS *.c *.cpp)
find_package(Eigen3 3.4 QUIET NO_MODULE)
# It solves on the CPU, where Eigen's matrices are.
if(NOT Eigen3_FOUND OR NOT SPARLOOM_WITH_LLVM)
  list(FILTER programs EXCLUDE REGEX /conjugate_gradient.cpp$)
endif()
foreach(source ${programs})
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE sparloom::sparloom m ${CMAKE_DL_LIBS} $<TARGET_NAME_IF_EXISTS:Eigen3::Eigen>)
  sparloom_test(example_${name} ${name})
endforeach()
