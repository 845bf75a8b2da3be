// What each name stands for at the current line.
#pragma once

#include <unordered_map>

#include "frontend/lang/snapshots.h"
#include "frontend/lang/syntax.h"
#include "frontend/lang/typing.h"

namespace sparloom::lang {

struct Tensor {
  ir::Buffer buffer;
  bool writable = false;
};

// A `let` function.
struct Function {
  std::vector<ir::Var> parameters;
  ir::Expr body;
  std::shared_ptr<Snapshot> snapshot;  // the tensors as they were at its definition
  std::optional<Quotient> quotient;
};

struct Symbol {
  std::variant<Value, Tensor, Function> meaning;
  ir::Span span;
  syntax::Origin origin;
};

class Scopes {
 public:
  // Names declared while it lives end with it, and may shadow those from before it.
  class Inner {
   public:
    explicit Inner(Scopes& scopes);
    Inner(const Inner&) = delete;
    Inner& operator=(const Inner&) = delete;
    ~Inner();

   private:
    Scopes& scopes_;
    size_t outer_start_;
  };

  // Refuses a second declaration in one scope, unless the two are different C++ objects.
  void declare(const syntax::Name& name, decltype(Symbol::meaning) meaning);
  ir::Var declare_variable(const syntax::Name& name);
  // The object's own declaration, else the innermost of that name. The pointer holds until the next
  // declaration of that name.
  const Symbol* find(const std::string& name, const syntax::Origin& origin = {}) const;
  // "; did you mean ...", or nothing.
  std::string suggestion(std::string_view name) const;

 private:
  struct Entry {
    Symbol symbol;
    size_t position = 0;  // in `order_`
  };

  std::unordered_map<std::string, std::vector<Entry>> entries_;
  std::vector<std::string> order_;
  size_t start_ = 0;
};

[[noreturn]] void declared_twice(const syntax::Name& name, const ir::Span& first);

}  // namespace sparloom::lang
