#include "sparloom/types.h"

#include "frontend/backend/backend.h"
#include "frontend/driver/call/layout.h"
#include "frontend/errors/errors.h"
#include "sparloom/tools.h"

namespace sparloom {

int size_in_bytes(Type type) { return ir::size_in_bytes(driver::ir_type(type)); }

// The IR's names are string literals.
const char* name_of(Type type) { return ir::name_of(driver::ir_type(type)).data(); }  // NOLINT(bugprone-*)

std::vector<Type> tools::element_types() {
  std::vector<Type> types;
  for (const ir::TypeTraits& type : ir::kTypes) types.push_back(driver::public_type(type.key));
  return types;
}

const char* version() { return SPARLOOM_VERSION; }

Target Target::best() {
  return guarded([] { return backend::cuda_obstacle().empty() ? cuda() : cpu(); });
}

}  // namespace sparloom
