# Leaves the package in python/ under the build folder. This folder also builds alone, against an installed Sparloom
# or against -DSPARLOOM_LIBRARY=path/to/libsparloom.so of the same version.
if(NOT TARGET sparloom::sparloom)
  cmake_minimum_required(VERSION 3.25)
  project(sparloom_python LANGUAGES CXX)
  if(SPARLOOM_LIBRARY)
    add_library(sparloom::sparloom SHARED IMPORTED)
    set_target_properties(sparloom::sparloom PROPERTIES IMPORTED_LOCATION ${SPARLOOM_LIBRARY})
    target_include_directories(sparloom::sparloom INTERFACE ../include)
  else()
    find_package(sparloom REQUIRED)
  endif()
endif()

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind 3 CONFIG REQUIRED)

set(package ${PROJECT_BINARY_DIR}/python/sparloom)
# STABLE_ABI takes effect in a wheel for Python 3.12 or later.
nanobind_add_module(sparloom_python STABLE_ABI NB_STATIC NB_DOMAIN sparloom NOMINSIZE NB_SUPPRESS_WARNINGS
                    arguments.cpp exit.cpp module.cpp results.cpp tensors.cpp)
target_compile_features(sparloom_python PRIVATE cxx_std_20)
target_link_libraries(sparloom_python PRIVATE sparloom::sparloom)
# A RUNPATH would hide the interpreter's own libstdc++, which conda's packages need even if they load later.
target_link_options(sparloom_python PRIVATE LINKER:--disable-new-dtags)
set_target_properties(sparloom_python PROPERTIES OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package})

set(folder ${CMAKE_CURRENT_SOURCE_DIR}/sparloom)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${folder} ${folder}/*.py ${folder}/*.pyi ${folder}/*.loom
     ${folder}/py.typed)
foreach(source ${sources})
  configure_file(${folder}/${source} ${package}/${source} COPYONLY)
endforeach()

# A wheel carries the library beside the extension, as one file.
if(SKBUILD AND TARGET sparloom)
  get_target_property(soversion sparloom SOVERSION)
  set_target_properties(sparloom PROPERTIES VERSION ${soversion})
  set_target_properties(sparloom_python PROPERTIES INSTALL_RPATH $ORIGIN)
  install(TARGETS sparloom sparloom_python LIBRARY DESTINATION sparloom COMPONENT python NAMELINK_SKIP)
endif()
