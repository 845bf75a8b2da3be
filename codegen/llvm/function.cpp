#include "codegen/llvm/function.h"

#include <llvm/IR/Module.h>

#include "codegen/llvm/statements.h"
#include "ir/traverse.h"

namespace sparloom::codegen::cpu {
namespace {

// The entry point's parameters. The function that does the work has the launch's buffers after them, since
// only of a parameter can LLVM be told that nothing aliases it.
enum Parameter : uint8_t { kArguments, kFirstTask, kEndTask, kScratch, kFault, kFirstBuffer };
constexpr std::array<const char*, kFirstBuffer> kParameterNames = {"arguments", "first", "end", "scratch",
                                                                   "fault"};

llvm::Function* declare(llvm::Module& module, const std::string& name, size_t buffers, const Target& target) {
  llvm::IRBuilder<> b(module.getContext());
  std::vector<llvm::Type*> parameters(kFirstBuffer + buffers, b.getPtrTy());
  parameters[kFirstTask] = parameters[kEndTask] = b.getInt64Ty();
  auto* function = llvm::Function::Create(llvm::FunctionType::get(b.getInt32Ty(), parameters, false),
                                          llvm::Function::ExternalLinkage, name, module);
  for (unsigned index = 0; index < kFirstBuffer; ++index) {
    function->getArg(index)->setName(kParameterNames[index]);
  }
  function->addFnAttr(llvm::Attribute::NoUnwind);
  function->addFnAttr("target-cpu", target.name);
  // Without these, LLVM halves 512-bit vectors on most of Intel's processors.
  const std::string vector_bits = std::to_string(8 * target.machine.vector_bytes);
  function->addFnAttr("prefer-vector-width", vector_bits);
  function->addFnAttr("min-legal-vector-width", vector_bits);
  return function;
}

Value* read_argument(Builder& b, Value* arguments, size_t index, llvm::Type* type, const std::string& name) {
  return b.CreateLoad(type, b.CreateConstGEP1_64(b.getInt64Ty(), arguments, index), name);
}

bool bypasses_cache(const ir::LaunchBuffer& argument) { return argument.streamed && argument.written; }

// The buffers through which tasks may see each other's stores.
std::set<ir::Buffer> exchanged_buffers(const ir::Launch& launch) {
  std::set<ir::Buffer> exchanged;
  const bool arrives = ir::contains_stmt<ir::Arrive>(launch.body);
  for (const ir::LaunchBuffer& argument : launch.buffers) {
    if (arrives && argument.written) exchanged.insert(argument.buffer);
  }
  ir::visit_stmts(launch.body, [&](const ir::Stmt& stmt) {
    const auto* write = stmt.as<ir::Store>();
    if (write != nullptr && write->sharing == ir::Sharing::Atomic) exchanged.insert(write->buffer);
    if (const auto* fetch = stmt.as<ir::FetchAdd>()) exchanged.insert(fetch->counter);
  });
  return exchanged;
}

void bind_arguments(Builder& b, const ir::Launch& launch, llvm::Function* function,
                    Expressions& expressions) {
  for (const Parameter own : {kArguments, kScratch, kFault}) {
    function->addParamAttr(own, llvm::Attribute::NoAlias);
  }
  const std::set<ir::Buffer> exchanged = exchanged_buffers(launch);
  unsigned index = 0;
  for (const ir::LaunchBuffer& argument : launch.buffers) {
    llvm::Argument* address = function->getArg(kFirstBuffer + index++);
    address->setName(argument.buffer->name);
    if (!exchanged.contains(argument.buffer)) address->addAttr(llvm::Attribute::NoAlias);
    expressions.bind(
        argument.buffer,
        {.address = address, .type = argument.buffer->type, .bypasses_cache = bypasses_cache(argument)});
  }
  for (const ir::Var& var : launch.scalars) {
    Value* value =
        read_argument(b, function->getArg(kArguments), index++, b.memory_type(var->type), var->name);
    // Knowing that a size is not negative makes a range check one comparison.
    if ((var->type == ir::Type::I32 || var->type == ir::Type::I64) && var->range.low >= 0) {
      b.CreateAssumption(b.CreateIsNotNeg(value));
    }
    expressions.bind(var, {var->type == ir::Type::Bool ? b.CreateIsNotNull(value) : value});
  }
}

// Gives the scratch bytes that it needs.
int64_t define_tasks(const ir::Launch& launch, const Target& target, llvm::Function* function) {
  Builder b(function, target);
  Expressions expressions(b, launch, function->getArg(kFault));
  Statements statements(b, expressions, function->getArg(kScratch));
  bind_arguments(b, launch, function, expressions);
  const ir::Var& task = launch.block_vars[0];
  const auto bind = [&](const ir::Var& var, Value* number) {
    if (var) expressions.bind(var, {b.CreateTrunc(number, b.value_type(var->type))});
  };
  const auto run_from = [&](Value* number) {
    bind(task, number);
    statements.emit(launch.body);
  };
  if (const ir::Var& last = launch.block_vars[1]) {
    bind(last, b.CreateSub(function->getArg(kEndTask), b.getInt64(1)));
    run_from(function->getArg(kFirstTask));
  } else {
    statements.count(task ? task->name : "task", function->getArg(kFirstTask), function->getArg(kEndTask),
                     b.getInt64(1), run_from);
  }
  b.CreateRet(b.getInt32(0));
  return statements.scratch_bytes();
}

void define_entry(const ir::Launch& launch, const Target& target, llvm::Function* entry,
                  llvm::Function* tasks) {
  Builder b(entry, target);
  std::vector<Value*> values;
  for (llvm::Argument& parameter : entry->args()) values.push_back(&parameter);
  for (size_t index = 0; index < launch.buffers.size(); ++index) {
    values.push_back(
        read_argument(b, entry->getArg(kArguments), index, b.getPtrTy(), launch.buffers[index].buffer->name));
  }
  Value* outcome = b.CreateCall(tasks, values);
  // Nothing weaker orders stores that bypass the cache before the news that the tasks are done.
  if (std::ranges::any_of(launch.buffers, bypasses_cache))
    b.CreateFence(llvm::AtomicOrdering::SequentiallyConsistent);
  b.CreateRet(outcome);
}

}  // namespace

EntryPoint emit_launch(const ir::Launch& launch, const Target& target, llvm::Module& module) {
  // The prefix keeps a kernel called `tanh` or `llvm` apart from what those names mean to LLVM.
  const std::string name = "sparloom." + launch.name;
  llvm::Function* tasks = declare(module, name + ".tasks", launch.buffers.size(), target);
  tasks->setLinkage(llvm::Function::InternalLinkage);
  const int64_t scratch_bytes = define_tasks(launch, target, tasks);
  define_entry(launch, target, declare(module, name, 0, target), tasks);
  return {name, scratch_bytes};
}

}  // namespace sparloom::codegen::cpu
