// Text formats that are not read. They are recognised, so that the error can say how to convert them.
#pragma once

#include <string>
#include <string_view>

namespace sparloom::io {

// Both take the start of a file, and return if it is not what they look for.
void refuse_foreign_format(const std::string& name, std::string_view start, bool is_whole);
void refuse_metis(const std::string& name, std::string_view start, bool is_whole);

}  // namespace sparloom::io
