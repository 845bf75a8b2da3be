#pragma once

#include <string>
#include <vector>

namespace sparloom::codegen::cuda {

constexpr size_t kPageWidth = 110;

// Indented source text.
class Lines {
 public:
  explicit Lines(size_t depth = 0) : depth_(depth) {}

  void add(std::string_view line) {
    text_.append(line.empty() ? 0 : 2 * depth_, ' ').append(line).append("\n");
  }
  void indent() { ++depth_; }
  void unindent() { --depth_; }
  void open(std::string_view head) {
    add(head);
    indent();
  }
  void close(std::string_view tail = "}") {
    unindent();
    add(tail);
  }
  // Closes the block that was opened at `start`. If it holds one line that fits after its head, it needs no
  // braces.
  void close_briefly(size_t start) {
    const size_t body = text_.find('\n', start) + 1;
    const size_t indentation = 2 * depth_;
    if (text_.find('\n', body) + 1 != text_.size() || text_.size() - start - indentation > kPageWidth + 3)
      return close();
    text_.erase(body - 2, indentation + 2);
    unindent();
  }
  // Closes one block and opens the next.
  void turn(std::string_view middle) {
    close(middle);
    indent();
  }

  // `head`, the items with commas between, then `tail`, on as few lines as fit a page.
  void add_list(std::string head, const std::vector<std::string>& items, std::string_view tail) {
    for (size_t i = 0; i < items.size(); ++i) {
      if (i > 0) head += ",";
      if (2 * depth_ + head.size() + items[i].size() + tail.size() >= kPageWidth) {
        add(head);
        head = "    ";
      } else if (i > 0) {
        head += " ";
      }
      head += items[i];
    }
    add(head.append(tail));
  }

  const std::string& text() const { return text_; }

 private:
  std::string text_;
  size_t depth_;
};

}  // namespace sparloom::codegen::cuda
