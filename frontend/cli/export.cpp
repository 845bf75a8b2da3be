#include "export.h"

#include <fmt/format.h>

#include <cstring>
#include <filesystem>
#include <fstream>

#include "terminal.h"

namespace sparloom::cli {
namespace {

[[noreturn]] void refuse(const std::filesystem::path& path, const std::string& reason) {
  throw Error(Error::Kind::data, fmt::format("{}: error: cannot write it: {}", path.string(), reason));
}

void write_file(const std::filesystem::path& path, const std::string& text) {
  std::ofstream file(path, std::ios::binary);
  file << text;
  file.close();
  if (!file) refuse(path, std::strerror(errno));
  print(path.string());
}

}  // namespace

void save(const tools::Exported& exported, const std::string& folder) {
  const std::filesystem::path path = folder;
  std::error_code error;
  std::filesystem::create_directories(path, error);
  if (error) refuse(path, error.message());
  write_file(path / (exported.name + ".cu"), exported.source);
  write_file(path / (exported.name + ".h"), exported.header);
}

}  // namespace sparloom::cli
