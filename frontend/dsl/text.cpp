// Programs from text, and the way from any program to the IR.
#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <system_error>

#include "frontend/dsl/access.h"
#include "frontend/dsl/state.h"
#include "frontend/errors/errors.h"
#include "frontend/lang/checker.h"
#include "frontend/lang/limits.h"
#include "frontend/lang/parser.h"

namespace sparloom {
namespace {

// Stops once past the limit, which is enough for the parser to refuse it.
std::string read_source(const std::string& path) {
  const auto close = [](std::FILE* file) { static_cast<void>(std::fclose(file)); };
  const std::unique_ptr<std::FILE, decltype(close)> file(std::fopen(path.c_str(), "rbe"));
  std::string text;
  std::array<char, BUFSIZ> chunk = {};
  while (file && text.size() <= lang::kMaxSourceBytes && std::feof(file.get()) == 0 &&
         std::ferror(file.get()) == 0) {
    text.append(chunk.data(), std::fread(chunk.data(), 1, chunk.size(), file.get()));
  }
  if (!file || std::ferror(file.get()) != 0) {
    const std::string reason = std::generic_category().message(errno);
    throw ir::UserError(ir::ErrorKind::Data, ir::span_in_file(path), "cannot read this file: " + reason);
  }
  return text;
}

}  // namespace

Program parse(std::string_view text, std::string_view file_name) { return parse(text, file_name, {}); }

Program parse(std::string_view text, std::string_view file_name, std::string_view name) {
  return guarded([&] {
    auto state = std::make_shared<Program::State>();
    state->kernel = lang::read_kernel(
        {std::string(text.substr(0, lang::kMaxSourceBytes + 1)), std::string(file_name)}, name);
    state->checked = lang::check(state->kernel);
    return Program(std::move(state));
  });
}

Program load(const std::string& path) { return load(path, {}); }

Program load(const std::string& path, std::string_view name) {
  return guarded([&] { return parse(read_source(path), path, name); });
}

const lang::syntax::Kernel& written_kernel(const Program& program) { return program.state().kernel; }

std::vector<ir::Note> recording_warnings(const Program& program) {
  std::vector<ir::Note> warnings;
  for (const auto& body : program.state().bodies) {
    if (const std::optional<ir::Note> warning = body->warning()) warnings.push_back(*warning);
  }
  return warnings;
}

ir::Program checked_program(const Program& program) {
  const Program::State& state = program.state();
  ir::Program checked = state.checked ? *state.checked : lang::check(state.kernel);
  std::ranges::copy(recording_warnings(program), std::back_inserter(checked.warnings));
  return checked;
}

}  // namespace sparloom
