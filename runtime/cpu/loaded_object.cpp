#include "runtime/cpu/loaded_object.h"

#include <llvm/ExecutionEngine/Orc/Core.h>
#include <llvm/ExecutionEngine/Orc/ObjectLinkingLayer.h>

#include <cmath>
#include <cstring>

#include "ir/diagnostics.h"
#include "runtime/process/fork.h"

namespace sparloom::runtime::cpu {
namespace {

namespace orc = llvm::orc;

[[noreturn]] void fail(const std::string& problem) {
  throw ir::UserError(ir::ErrorKind::Unavailable, {}, "cannot load the compiled kernel: " + problem);
}

std::unique_ptr<orc::ExecutorProcessControl> this_process() {
  auto process =
      orc::SelfExecutorProcessControl::Create(nullptr, std::make_unique<orc::InPlaceTaskDispatcher>());
  if (!process) fail(llvm::toString(process.takeError()));
  return std::move(*process);
}

// All that generated code may call. Naming them keeps it independent of what the host exports.
orc::SymbolMap library_functions(orc::ExecutionSession& session) {
  orc::SymbolMap symbols;
  const auto add = [&](const char* name, auto* function) {
    symbols[session.intern(name)] = {orc::ExecutorAddr::fromPtr(function), llvm::JITSymbolFlags::Callable};
  };
  add("memset", &::memset);
  add("memcpy", &::memcpy);
  add("memmove", &::memmove);
  add("fmodf", &::fmodf);
  add("fmod", static_cast<double (*)(double, double)>(&::fmod));
  // LLVM makes these of a comparison and a choice, and calls them for 16-bit floats.
  add("fminf", &::fminf);
  add("fmaxf", &::fmaxf);
  add("fmin", static_cast<double (*)(double, double)>(&::fmin));
  add("fmax", static_cast<double (*)(double, double)>(&::fmax));
  add("sinf", &::sinf);
  add("cosf", &::cosf);
  add("sin", static_cast<double (*)(double)>(&::sin));
  add("cos", static_cast<double (*)(double)>(&::cos));
  add("tanh", static_cast<double (*)(double)>(&::tanh));
  add("erf", static_cast<double (*)(double)>(&::erf));
  return symbols;
}

}  // namespace

struct LoadedObject::Linker {
  orc::ExecutionSession session{this_process()};
  orc::ObjectLinkingLayer layer{session};
  std::string problems;
};

void LoadedObject::Unload::operator()(Linker* linker) const {
  const ForkGuard guard;
  llvm::consumeError(linker->session.endSession());
  delete linker;
}

LoadedObject::LoadedObject(std::string_view object_file, const std::string& entry_name) {
  const ForkGuard guard;
  linker_.reset(new Linker);
  orc::ExecutionSession& session = linker_->session;
  session.setErrorReporter([linker = linker_.get()](llvm::Error error) {
    linker->problems += llvm::toString(std::move(error)) + "; ";
  });
  const auto require = [&](llvm::Error error) {
    if (error) fail(linker_->problems + llvm::toString(std::move(error)));
  };
  orc::JITDylib& library = session.createBareJITDylib("kernel");
  require(library.define(orc::absoluteSymbols(library_functions(session))));
  require(linker_->layer.add(library, llvm::MemoryBuffer::getMemBufferCopy(object_file)));
  auto symbol = session.lookup({&library}, session.intern(entry_name));
  require(symbol.takeError());
  entry_ = symbol->getAddress().toPtr<void*>();
}

}  // namespace sparloom::runtime::cpu
