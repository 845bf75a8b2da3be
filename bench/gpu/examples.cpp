#include <fstream>
#include <sstream>

#include "bench/gpu/case.h"

namespace bench {

std::string example(const std::string& name) {
  const std::string path = "examples/" + name + ".loom";
  const std::ifstream file(path);
  if (!file)
    throw std::runtime_error("cannot read " + path + "; run the benchmark from the repository's root");
  std::ostringstream text;
  text << file.rdbuf();
  return text.str();
}

std::string replaced(std::string text, std::string_view old, std::string_view replacement) {
  const size_t at = text.find(old);
  if (at == std::string::npos)
    throw std::runtime_error("an example no longer holds '" + std::string(old) + "'");
  return text.replace(at, old.size(), replacement);
}

}  // namespace bench
