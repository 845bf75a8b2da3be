sparloom_folder(runtime)
target_link_libraries(sparloom_runtime PUBLIC sparloom_llvm Threads::Threads ${CMAKE_DL_LIBS})
