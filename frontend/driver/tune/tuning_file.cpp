#include "frontend/driver/tune/tuning_file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <unistd.h>

#include <cmath>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>

#include "ir/text/print.h"
#include "runtime/cache/disk_cache.h"
#include "runtime/process/fork.h"

namespace sparloom::driver {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

constexpr std::string_view kFormat = "sparloom-tuning";
constexpr int kVersion = 1;
constexpr int kDeepestJson = 16;

// Its step on a scale with this many to each doubling.
int64_t grade(double value, int steps) { return value < 1 ? -1 : std::llround(std::log2(value) * steps); }

std::string describe(const ir::CountFacts& count) {
  if (count.range.low == count.range.high) return fmt::format(" ={}", count.range.low);
  return fmt::format(" ~{}/{}{}", grade(static_cast<double>(count.estimate), 4), count.multiple_of,
                     count.dynamic ? " dynamic" : "");
}

std::string describe(const ir::TensorFacts& tensor) {
  std::string text = fmt::format("\n{} {} {} {}{}", tensor.alignment, tensor.small, tensor.constant,
                                 ir::name_of(tensor.index_type), describe(tensor.entries));
  for (const ir::StrideFacts& stride : tensor.strides)
    text += fmt::format(" {}/{}", stride.unit, stride.multiple_of);
  for (const std::optional<ir::LineStatistics>& lines : tensor.lines) {
    text += lines ? fmt::format(" ({} {})", grade(static_cast<double>(lines->longest), 1),
                                grade(lines->deviation, 1))
                  : " ()";
  }
  for (const int64_t extent : tensor.largest_extents)
    text += fmt::format(" {}", grade(static_cast<double>(extent), 2));
  return text;
}

Json empty_document() { return {{"format", kFormat}, {"version", kVersion}, {"records", Json::object()}}; }

// Nothing if there is something at the path that this version must not touch.
std::optional<Json> read_document(const std::string& path) {
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (status.type() == fs::file_type::not_found) return empty_document();
  if (!fs::is_regular_file(status)) return {};
  if (fs::file_size(path, error) == 0) return empty_document();
  std::ifstream file(path);
  bool too_deep = false;
  Json document = Json::parse(
      file,
      [&](int depth, Json::parse_event_t, Json&) { return !(too_deep = too_deep || depth > kDeepestJson); },
      false);
  const auto field = [&](const char* name) { return document.contains(name) ? document.at(name) : Json(); };
  if (too_deep || field("format") != kFormat || field("version") != kVersion || !field("records").is_object())
    return {};
  return document;
}

Json to_json(const ir::Schedule& schedule) {
  Json lines = Json::array();
  for (const ir::Rewrite& rewrite : schedule) {
    Json line = Json::array({rewrite.name});
    for (const ir::Rewrite::Argument& argument : rewrite.arguments) {
      std::visit([&](const auto& value) { line.push_back(value); }, argument);
    }
    lines.push_back(std::move(line));
  }
  return lines;
}

ir::Schedule schedule_from(const Json& lines) {
  ir::Schedule schedule;
  for (const Json& line : lines.get_ref<const Json::array_t&>()) {
    ir::Rewrite& rewrite = schedule.emplace_back(ir::Rewrite{line.at(0).get<std::string>()});
    for (size_t at = 1; at < line.size(); ++at) {
      if (line[at].is_number_integer()) {
        rewrite.arguments.emplace_back(line[at].get<int64_t>());
      } else {
        rewrite.arguments.emplace_back(line[at].get<std::string>());
      }
    }
  }
  return schedule;
}

// Keeps other writers out between reading a file and replacing it, where the file system allows.
class FolderLock {
 public:
  explicit FolderLock(const fs::path& folder)
      : descriptor_(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)) {
    // A holder that has stalled costs at worst its record, never this process's progress.
    for (int tries = 0; descriptor_ >= 0 && tries < 200 && flock(descriptor_, LOCK_EX | LOCK_NB) != 0;
         ++tries) {
      if (errno != EWOULDBLOCK) break;
      usleep(5000);
    }
  }
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  ~FolderLock() {
    if (descriptor_ >= 0) close(descriptor_);
  }

 private:
  int descriptor_;
};

bool publish(const fs::path& path, const std::string& text) {
  const fs::path draft = fmt::format("{}.{}.draft", path.string(), gettid());
  std::ofstream file(draft);
  file << text << '\n';
  file.close();
  std::error_code error;
  if (file) fs::rename(draft, path, error);
  if (file && !error) return true;
  fs::remove(draft, error);
  return false;
}

}  // namespace

std::string tuning_key(const Compiler& compiler, const ir::Facts& facts) {
  const ir::Options& options = compiler.ir_options();
  std::string text = fmt::format("{} {} {} {}", static_cast<int>(compiler.target().kind),
                                 static_cast<int>(options.barriers), options.checked, options.deterministic);
  if (options.tf32) text += " tf32";
  for (const Parameter& parameter : compiler.signature().parameters) {
    text += fmt::format(" {}:{}", parameter.name, static_cast<int>(parameter.role));
  }
  for (size_t at = 0; at < facts.sizes.size(); ++at) {
    ir::CountFacts size = facts.sizes[at];
    // The keys of version 1 know no divisor of a matrix's side.
    if (compiler.signature().is_sparse_dimension[at] && !size.dynamic && size.range.low != size.range.high)
      size.multiple_of = 1;
    text += describe(size);
  }
  for (const ir::TensorFacts& tensor : facts.tensors) text += describe(tensor);
  return runtime::CacheKey("plan",
                           {ir::print(compiler.signature().program.body, {.as_first_release = true}), text})
      .name();
}

TuningFile::TuningFile(const std::string& path) : path_(path), named_by_user_(!path.empty()) {
  if (named_by_user_) return;
  const std::string folder = runtime::DiskCache::from_environment().folder();
  if (!folder.empty()) path_ = fmt::format("{}/tuning-v{}.json", folder, kVersion);
}

std::optional<TuningRecord> TuningFile::find(const std::string& key) const {
  if (path_.empty()) return {};
  const runtime::ForkGuard guard;
  const std::optional<Json> document = read_document(path_);
  if (!document || !document->at("records").contains(key)) return {};
  try {
    const Json& record = document->at("records").at(key);
    return TuningRecord{schedule_from(record.at("schedule")), record.at("seconds").get<double>(),
                        record.value("budget", HUGE_VAL)};
  } catch (const Json::exception&) {
    return {};
  }
}

std::string TuningFile::store(const std::string& key, const TuningRecord& record, const std::string& kernel,
                              const std::string& machine) const {
  if (path_.empty()) return {};
  const runtime::ForkGuard guard;  // a child would keep the folder locked
  std::error_code error;
  // A link keeps pointing at the file.
  const fs::path path = fs::weakly_canonical(fs::absolute(path_, error), error);
  if (!named_by_user_) fs::create_directories(path.parent_path(), error);
  const FolderLock lock(path.parent_path());
  std::optional<Json> document = read_document(path_);
  if (!document && named_by_user_) {
    return fmt::format(
        "'{}' is not a tuning file of version {}, so it is left as it is and this choice is not saved", path_,
        kVersion);
  }
  if (!document) document = empty_document();

  Json& entry = (*document)["records"][key] = {{"kernel", kernel},
                                               {"machine", machine},
                                               {"seconds", record.seconds},
                                               {"schedule", to_json(record.schedule)}};
  if (std::isfinite(record.budget)) entry["budget"] = record.budget;
  const bool published =
      !path.empty() && publish(path, document->dump(1, ' ', false, Json::error_handler_t::replace));
  return published || !named_by_user_ ? "" : fmt::format("cannot write the tuning file '{}'", path_);
}

}  // namespace sparloom::driver
