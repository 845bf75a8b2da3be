file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(sparloom_cli ${sources})
set_target_properties(sparloom_cli PROPERTIES OUTPUT_NAME sparloom)
target_link_libraries(sparloom_cli PRIVATE sparloom::sparloom CLI11::CLI11 fmt::fmt)
