#include "frontend/lang/lang.h"

#include "frontend/lang/checker.h"
#include "frontend/lang/parser.h"

namespace sparloom::lang {

ir::Program parse_program(std::string text, std::string file_name) {
  const syntax::Kernel kernel = read_kernel({std::move(text), std::move(file_name)});
  return check(kernel);
}

ir::Schedule parse_schedule(std::string text, std::string file_name) {
  return read_schedule({std::move(text), std::move(file_name)});
}

}  // namespace sparloom::lang
