// ZIP archives. A build without libzip refuses them.
#pragma once

#include <memory>

#include "frontend/io/input.h"
#include "frontend/io/output.h"

struct zip;

namespace sparloom::io {

class ZipReader {
 public:
  explicit ZipReader(Input& input);

  std::vector<std::string> names() const;
  // Any number of members may be open at once. Each checks its checksum when it is read to the end.
  Input open(const std::string& name) const;

 private:
  std::string name_;
  std::shared_ptr<zip> archive_;
};

struct ZipMember {
  std::string name;
  std::string bytes;
};

void write_zip(Output& output, const std::vector<ZipMember>& members);

}  // namespace sparloom::io
