# Each target is one source, built with its own name as SPARLOOM_FUZZ_FORMAT.
function(sparloom_fuzzer name source)
  add_executable(fuzz_${name} ${source})
  target_compile_definitions(fuzz_${name} PRIVATE SPARLOOM_FUZZ_FORMAT="${name}")
  target_link_libraries(fuzz_${name} PRIVATE sparloom_internals)
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer LINKER:--gc-sections)
  add_dependencies(fuzzers fuzz_${name})
endfunction()

add_custom_target(fuzzers)
sparloom_fuzzer(loom kernel_fuzzer.cpp)
foreach(format mtx smtx csv tns npy npz gz)
  sparloom_fuzzer(${format} reader_fuzzer.cpp)
endforeach()
