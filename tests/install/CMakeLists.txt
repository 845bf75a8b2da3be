# A user's project. It takes an installed Sparloom, or fetches the one at SPARLOOM_GIT_URL.
cmake_minimum_required(VERSION 3.25)
project(user LANGUAGES CXX)

if(SPARLOOM_GIT_URL)
  include(FetchContent)
  FetchContent_Declare(sparloom GIT_REPOSITORY ${SPARLOOM_GIT_URL} GIT_TAG main)
  FetchContent_MakeAvailable(sparloom)
else()
  find_package(sparloom 0.1 REQUIRED)
endif()

add_executable(spmm spmm.cpp)
target_link_libraries(spmm PRIVATE sparloom::sparloom)
