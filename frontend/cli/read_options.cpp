#include "read_options.h"

#include <fmt/format.h>

#include <set>

#include "sparloom/tools.h"

namespace sparloom::cli {
namespace {

// Removes the text up to the first `separator` from `text`, and the separator too.
std::string take_until(std::string& text, char separator) {
  std::string taken = text.substr(0, text.find(separator));
  text.erase(0, taken.size() + 1);
  return taken;
}

void set_option(Reading& reading, const std::string& name, const std::string& option) {
  std::string value = option;
  const std::string key = take_until(value, '=');
  const auto require = [&](bool holds, std::string_view forms) {
    if (!holds) throw UsageError(fmt::format("--read {} takes {}, not '{}'", name, forms, option));
  };
  if (key == "base") {
    require(value == "0" || value == "1", "base=0 or base=1");
    reading.options.base = value == "1" ? 1 : 0;
  } else if (key == "symmetric") {
    require(option == key, "'symmetric' with no value");
    reading.options.symmetric = true;
  } else if (key == "repeats") {
    require(value == "sum" || value == "keep", "repeats=sum or repeats=keep");
    reading.options.repeats = value == "keep" ? Repeats::keep : Repeats::sum;
    reading.names_repeats = true;
  } else if (key == "columns") {
    require(!value.empty(), "columns=NAME,... or columns=PLACE,...");
    while (!value.empty()) reading.options.columns.push_back(take_until(value, ','));
  } else {
    const std::string hint = tools::did_you_mean(key, {"base", "symmetric", "repeats", "columns"});
    throw UsageError(fmt::format("--read has no option '{}'{}", key,
                                 hint.empty() ? "; choose from base, symmetric, repeats, columns" : hint));
  }
}

}  // namespace

Reading reading_of(const Request& request, const std::string& name) {
  Reading reading;
  std::set<std::string> seen;
  for (const Binding& word : request.readings) {
    // Commas part the options, but all that follows "columns=" is its list.
    for (std::string rest = word.value; word.name == name && !rest.empty();) {
      const std::string option = take_until(rest, rest.starts_with("columns=") ? '\0' : ',');
      set_option(reading, name, option);
      if (const std::string key = option.substr(0, option.find('=')); !seen.insert(key).second)
        throw UsageError(fmt::format("--read {}:{} is given twice", name, key));
    }
  }
  return reading;
}

std::string with_options_as_typed(std::string report, const std::string& name) {
  constexpr std::string_view kSaid = "the option ";
  for (size_t at = 0; (at = report.find(kSaid, at)) != std::string::npos;)
    report.replace(at, kSaid.size(), "--read " + name + ":");
  return report;
}

}  // namespace sparloom::cli
