#include "frontend/io/zip.h"

#ifdef SPARLOOM_WITH_ZIP
#include <zip.h>

#include <cstdio>

#include "frontend/io/text.h"

namespace sparloom::io {
namespace {

constexpr size_t kChunk = size_t{1} << 16;

using Source = std::unique_ptr<zip_source_t, decltype(&zip_source_free)>;
using Archive = std::unique_ptr<zip_t, decltype(&zip_discard)>;

Source owned(zip_source_t* source) {
  if (source == nullptr) throw std::bad_alloc();
  return {source, zip_source_free};
}

// The archive shares the source.
Archive open_archive(const std::string& name, const Source& source, int flags) {
  zip_error_t error;
  zip_error_init(&error);
  Archive archive(zip_open_from_source(source.get(), flags, &error), zip_discard);
  const std::string reason = zip_error_strerror(&error);
  zip_error_fini(&error);
  if (!archive) file_error(name, "the .npz archive is damaged or cut short: " + reason);
  zip_source_keep(source.get());
  return archive;
}

void add_member(const Output& output, zip_t* archive, const ZipMember& member) {
  constexpr int kFastest = 1;
  Source source = owned(zip_source_buffer(archive, member.bytes.data(), member.bytes.size(), 0));
  const zip_int64_t index = zip_file_add(archive, member.name.c_str(), source.get(), 0);
  if (index < 0) file_error(output.name(), zip_strerror(archive));
  zip_source_keep(source.get());
  zip_set_file_compression(archive, index, ZIP_CM_DEFLATE, kFastest);
}

}  // namespace

ZipReader::ZipReader(Input& input) : name_(input.name()) {
  // The directory is at the end, so a stream must be held in memory.
  const auto bytes = std::make_shared<std::string>();
  while (!input.is_plain_file() && !input.peek(1).empty()) *bytes += input.take(kChunk);
  const Source source =
      owned(input.is_plain_file() ? zip_source_file_create(name_.c_str(), 0, -1, nullptr)
                                  : zip_source_buffer_create(bytes->data(), bytes->size(), 0, nullptr));
  archive_.reset(open_archive(name_, source, ZIP_RDONLY).release(),
                 [bytes](zip_t* archive) { zip_discard(archive); });
}

std::vector<std::string> ZipReader::names() const {
  std::vector<std::string> names;
  for (zip_int64_t index = 0; index < zip_get_num_entries(archive_.get(), 0); ++index) {
    if (const char* name = zip_get_name(archive_.get(), index, 0)) names.emplace_back(name);
  }
  return names;
}

Input ZipReader::open(const std::string& name) const {
  zip_file_t* const opened = zip_fopen(archive_.get(), name.c_str(), 0);
  if (opened == nullptr)
    file_error(name_, "cannot read " + in_quotes(name) + ": " + zip_strerror(archive_.get()));
  const std::shared_ptr<zip_file_t> member(opened,
                                           [archive = archive_](zip_file_t* file) { zip_fclose(file); });
  const std::string label = name_ + "[" + in_quotes(name) + "]";
  return {label, [member, label](char* target, size_t room) {
            const zip_int64_t count = zip_fread(member.get(), target, room);
            if (count < 0)
              file_error(label, std::string("the data is damaged: ") + zip_file_strerror(member.get()));
            return static_cast<size_t>(count);
          }};
}

void write_zip(Output& output, const std::vector<ZipMember>& members) {
  const Source memory = owned(zip_source_buffer_create(nullptr, 0, 0, nullptr));
  zip_t* const archive = open_archive(output.name(), memory, ZIP_TRUNCATE).release();
  // Closing frees the archive, unless it fails.
  bool closed = false;
  const std::shared_ptr<zip_t> guard(archive, [&closed](zip_t* open) {
    if (!closed) zip_discard(open);
  });
  for (const ZipMember& member : members) add_member(output, archive, member);
  closed = zip_close(archive) == 0;
  if (!closed) file_error(output.name(), zip_strerror(archive));
  if (zip_source_open(memory.get()) != 0) throw std::bad_alloc();
  std::string chunk(kChunk, '\0');
  while (const zip_int64_t count = zip_source_read(memory.get(), chunk.data(), chunk.size())) {
    if (count < 0) file_error(output.name(), "cannot build the archive");
    output.write({chunk.data(), static_cast<size_t>(count)});
  }
}

}  // namespace sparloom::io

#else
#include "ir/diagnostics.h"

namespace sparloom::io {
namespace {

[[noreturn]] void refuse(const std::string& name) {
  throw ir::UserError(ir::ErrorKind::Unavailable, ir::span_in_file(name),
                      "this build cannot read or write .npz; build with libzip and -DSPARLOOM_WITH_ZIP=ON");
}

}  // namespace

ZipReader::ZipReader(Input& input) : name_(input.name()) { refuse(name_); }
std::vector<std::string> ZipReader::names() const { refuse(name_); }
Input ZipReader::open(const std::string& /*name*/) const { refuse(name_); }
void write_zip(Output& output, const std::vector<ZipMember>& /*members*/) { refuse(output.name()); }

}  // namespace sparloom::io
#endif
