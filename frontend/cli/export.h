#pragma once

#include "sparloom/tools.h"

namespace sparloom::cli {

// Writes NAME.cu and NAME.h, and prints their paths. The folder is made if need be.
void save(const tools::Exported& exported, const std::string& folder);

}  // namespace sparloom::cli
