#include "ir/diagnostics.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <functional>
#include <numeric>

namespace sparloom::ir {
namespace {

constexpr size_t kLongestQuote = 160;

std::string_view line_of(const Span& span) {
  if (!span.source || span.line < 1) return {};
  std::string_view rest = span.source->text;
  for (int line = 1; line < span.line; ++line) {
    const size_t end = rest.find('\n');
    if (end == std::string_view::npos) return {};
    rest.remove_prefix(end + 1);
  }
  return rest.substr(0, rest.find_first_of("\r\n"));
}

bool continues_character(char byte) { return (static_cast<unsigned char>(byte) & 0xC0) == 0x80; }

// The line with a caret under the column. A long line is cut to the part around it.
std::string quote(const Span& span) {
  std::string_view line = line_of(span);
  if (line.empty()) return {};
  size_t column = std::min<size_t>(std::max(span.column, 1) - 1, line.size());
  size_t skipped = column > kLongestQuote ? column - kLongestQuote / 2 : 0;
  while (skipped > 0 && continues_character(line[skipped])) --skipped;
  size_t end = std::min(line.size(), skipped + kLongestQuote + 1);
  while (end < line.size() && continues_character(line[end])) ++end;
  std::string text(line.substr(skipped, end - skipped));
  column -= skipped;
  std::ranges::replace_if(text, [](unsigned char byte) { return std::iscntrl(byte) != 0; }, ' ');
  if (span.column < 1) return "\n  " + text;
  const auto indent = std::ranges::count_if(text.substr(0, column), std::not_fn(continues_character));
  return fmt::format("\n  {}\n  {}^", text, std::string(indent, ' '));
}

std::string report(const Span& span, const std::string& message, const std::vector<Note>& notes) {
  std::string text = render("error", span, message);
  for (const Note& note : notes) text += "\n" + render("note", note.span, note.message);
  return text;
}

// Swapping two neighbours is one edit, and case is ignored.
size_t edit_distance(std::string_view left, std::string_view right) {
  const auto alike = [&](size_t i, size_t j) {
    return std::tolower(static_cast<unsigned char>(left[i - 1])) ==
           std::tolower(static_cast<unsigned char>(right[j - 1]));
  };
  std::vector<std::vector<size_t>> distance(left.size() + 1, std::vector<size_t>(right.size() + 1));
  std::iota(distance[0].begin(), distance[0].end(), 0);
  for (size_t i = 1; i <= left.size(); ++i) {
    distance[i][0] = i;
    for (size_t j = 1; j <= right.size(); ++j) {
      size_t& best = distance[i][j];
      best = std::min(
          {distance[i - 1][j] + 1, distance[i][j - 1] + 1, distance[i - 1][j - 1] + (alike(i, j) ? 0 : 1)});
      if (i > 1 && j > 1 && alike(i, j - 1) && alike(i - 1, j))
        best = std::min(best, distance[i - 2][j - 2] + 1);
    }
  }
  return distance.back().back();
}

}  // namespace

UserError::UserError(ErrorKind kind, Span span, std::string message, std::vector<Note> notes)
    : std::runtime_error(report(span, message, notes)),
      kind(kind),
      span(std::move(span)),
      message(std::move(message)),
      notes(std::move(notes)) {}

InternalError::InternalError(const std::string& message, std::source_location where)
    : std::logic_error(fmt::format("internal error: {} (in {})", message, where.function_name())) {}

std::string render(std::string_view severity, const Span& span, std::string_view message) {
  std::string place;
  if (span.source) {
    place = span.source->name;
    if (span.line > 0) place += fmt::format(":{}", span.line);
    if (span.line > 0 && span.column > 0) place += fmt::format(":{}", span.column);
    place += ": ";
  }
  return fmt::format("{}{}: {}{}", place, severity, message, quote(span));
}

std::string source_line(const Span& span) {
  const std::string_view line = line_of(span);
  return std::string(line.substr(std::min(line.size(), line.find_first_not_of(" \t"))));
}

void kernel_error(const Span& span, std::string message, std::vector<Note> notes) {
  throw UserError(ErrorKind::Kernel, span, std::move(message), std::move(notes));
}

std::string did_you_mean(std::string_view name, const std::vector<std::string>& candidates) {
  constexpr size_t kLongestName = 64;
  if (name.size() > kLongestName) return {};
  const std::string* best = nullptr;
  // About one edit for every three letters is near.
  const size_t most_edits = name.size() == 4 ? 2 : (name.size() + 1) / 3;
  size_t best_distance = most_edits + 1;
  for (const std::string& candidate : candidates) {
    if (candidate.size() > kLongestName) continue;
    if (const size_t distance = edit_distance(name, candidate); distance < best_distance) {
      best = &candidate;
      best_distance = distance;
    }
  }
  return best != nullptr ? fmt::format("; did you mean '{}'?", *best) : "";
}

}  // namespace sparloom::ir
