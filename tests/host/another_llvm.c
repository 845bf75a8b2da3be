/* Loads Sparloom and another LLVM into one process, in either order, and compiles with both.
 * usage: another_llvm LIBSPARLOOM LIBLLVM before|after */
#include <dlfcn.h>
#include <sparloom/c.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void* require(void* found) {
  if (found != NULL) return found;
  fprintf(stderr, "%s\n", dlerror());
  exit(1);
}

#define SPARLOOM(function) ((__typeof__(&function))require(dlsym(library, #function)))
#define LLVM(function, result, ...) ((result(*)(__VA_ARGS__))require(dlsym(library, #function)))

static int sparloom_works(void* library) {
  static int factor = 1;
  char text[100];
  snprintf(text, sizeof text, "kernel k(x: f64) -> (y: f64[]) { y[] = %d * x }", ++factor);
  double y = 0;
  const sparloom_argument arguments[] = {{"x", SPARLOOM_REAL, {.real = 21}},
                                         {"y", SPARLOOM_DENSE, {.dense = {&y, SPARLOOM_F64}}}};
  sparloom_kernel* kernel = NULL;
  if (SPARLOOM(sparloom_compile)(text, SPARLOOM_HOST, NULL, &kernel) != SPARLOOM_OK ||
      SPARLOOM(sparloom_kernel_run)(kernel, arguments, 2, NULL) != SPARLOOM_OK) {
    fprintf(stderr, "%s\n", SPARLOOM(sparloom_last_error)());
  }
  SPARLOOM(sparloom_kernel_free)(kernel);
  return y == 21 * factor;
}

/* Parses a function and folds its constants. */
static int llvm_works(void* library) {
  static const char* const kText = "define i32 @f() {\n %x = mul i32 6, 7\n ret i32 %x\n}\n";
  void* context = LLVM(LLVMContextCreate, void*, void)();
  void* buffer = LLVM(LLVMCreateMemoryBufferWithMemoryRangeCopy, void*, const char*, size_t, const char*)(
      kText, strlen(kText), "f");
  void* module = NULL;
  char* text = NULL;
  if (LLVM(LLVMParseIRInContext, int, void*, void*, void**, char**)(context, buffer, &module, &text) != 0)
    return 0;
  void* options = LLVM(LLVMCreatePassBuilderOptions, void*, void)();
  LLVM(LLVMRunPasses, void*, void*, const char*, void*, void*)(module, "instsimplify", NULL, options);
  text = LLVM(LLVMPrintModuleToString, char*, void*)(module);
  const int folded = strstr(text, "ret i32 42") != NULL;
  LLVM(LLVMDisposeMessage, void, char*)(text);
  LLVM(LLVMDisposePassBuilderOptions, void, void*)(options);
  LLVM(LLVMContextDispose, void, void*)(context);
  return folded;
}

int main(int count, char** words) {
  if (count != 4) return 2;
  setenv("SPARLOOM_CACHE_MB", "0", 1);
  const int llvm_first = strcmp(words[3], "before") == 0;
  void* llvm = llvm_first ? require(dlopen(words[2], RTLD_NOW | RTLD_GLOBAL)) : NULL;
  if (llvm_first && !llvm_works(llvm)) return 1;
  void* sparloom = require(dlopen(words[1], RTLD_NOW | RTLD_GLOBAL));
  if (!sparloom_works(sparloom)) return 1;
  if (!llvm_first) llvm = require(dlopen(words[2], RTLD_NOW | RTLD_GLOBAL));
  return llvm_works(llvm) && sparloom_works(sparloom) ? 0 : 1;
}
