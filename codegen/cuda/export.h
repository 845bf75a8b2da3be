// A header and a source file that nvcc builds alone, with C functions that check a call and launch it.
#pragma once

#include "codegen/cuda/interface.h"

namespace sparloom::codegen::cuda {

struct ExportedFiles {
  std::string header;  // to be saved as NAME.h
  std::string source;
};

// Whether it can name the files, and start the names of their functions.
bool is_export_name(std::string_view name);

// The module has no plan. `gpu` is a comment on what it was scheduled for. `stand_in`, if it is not null, is
// the workspace that launches get in place of any empty array.
ExportedFiles generate_export(const std::string& name, const std::string& gpu, const Interface& interface,
                              const ir::Module& module, const ir::Buffer& stand_in);

}  // namespace sparloom::codegen::cuda
