// What the command line and the benchmarks need beyond kernel.h. Nothing in this header is stable.
#pragma once

#include "sparloom/io.h"
#include "sparloom/kernel.h"

namespace sparloom::tools {

// The names of the passes in order, then "ptx" and "asm".
SPARLOOM_API std::vector<std::string> stages();

SPARLOOM_API std::vector<Type> element_types();

// The values that CompileOptions::arch may have, oldest first.
SPARLOOM_API std::vector<std::string> architectures();

// Adds a folder of Python packages, such as one of `sys.path`, to those in which pip's NVRTC is looked for.
SPARLOOM_API void add_package_folder(const std::string& folder);

// The text of NAME.h and NAME.cu, which nvcc builds with nothing else.
struct Exported {
  std::string name;
  std::string header;
  std::string source;
};

// One specialisation of a kernel, to look at. Nothing is run, no GPU is needed, and arguments may be on the
// host whatever the target. Sizes and tensors that the arguments leave open are taken to be typical.
class SPARLOOM_API Variant {
 public:
  // What `kernel.run(arguments)` would use.
  static Variant direct(const Kernel& kernel, Arguments arguments = {});
  // What `kernel.plan(arguments, options)` would use without tuning.
  static Variant planned(const Kernel& kernel, Arguments arguments, const PlanOptions& options = {});
  static Variant of(const Plan& plan);

  // CUDA C++ or LLVM IR; or what one of `stages()` gives.
  std::string source(std::string_view stage = {}) const;
  // A CUDA program that runs one call and prints the sum of each output. It holds the arguments, which must
  // be those that the variant was made for, and must fix every size.
  std::string standalone(Arguments arguments) const;
  // A direct CUDA variant, with C functions that check their arguments and launch it. The name is the
  // kernel's unless one is given.
  Exported exported(std::string name = {}) const;
  std::string explain() const;
  std::string explain_json() const;
  // Each is a whole report, "file:line:column: warning: ...", with no final newline.
  std::vector<std::string> warnings() const;

  struct State;
  explicit Variant(std::shared_ptr<const State> state) : state_(std::move(state)) {}
  const State& state() const { return *state_; }

 private:
  std::shared_ptr<const State> state_;
};

// Whether a standalone program can do without this argument: an output, or a tensor of floats.
SPARLOOM_API bool can_be_left_out(const Parameter& parameter);
// A size that the arguments do not fix, if there is one.
SPARLOOM_API std::optional<std::string> first_open_size(const Kernel& kernel, Arguments arguments);

// The median seconds that one call of `work` takes on the kernel's target. `work` must run on the stream that
// it is given, which a GPU captures in a graph, and must have run once before.
SPARLOOM_API double measure(const Kernel& kernel, const std::function<void(Stream)>& work);
// The same with no graph, for work that waits for the GPU.
SPARLOOM_API double measure_waiting(const Kernel& kernel, const std::function<void(Stream)>& work);

// Whether the kernel runs as several plain ones: it reads a sparse tensor outside a walk, decides a pattern,
// or takes blocks or a COO tensor. A direct call of such a kernel may wait for the GPU.
SPARLOOM_API bool is_expanded(const Kernel& kernel);

// In seconds. The three parts do not overlap.
struct SetUpTimes {
  double compile = 0;
  double plan = 0;
  double tune = 0;
};
SPARLOOM_API SetUpTimes set_up_times(const Plan& plan);
// The seconds that this kernel's direct calls have spent compiling.
SPARLOOM_API double compile_seconds(const Kernel& kernel);

// The least that one run does: each input read once and each output written once, and the program's
// floating-point operations as written. A loop whose extent depends on data makes `operations` an estimate.
struct Work {
  double bytes = 0;
  double operations = 0;
};
// Takes every parameter.
SPARLOOM_API Work work_of(const Kernel& kernel, Arguments arguments);

// The shape in a dense or sparse parameter's declaration, for these arguments.
SPARLOOM_API Extents declared_shape(const Kernel& kernel, std::string_view parameter, Arguments arguments);

// The same, with -1 for each extent that the arguments leave open.
SPARLOOM_API Extents known_extents(const Kernel& kernel, std::string_view parameter, Arguments arguments);

// A sparse file that has been read, and whose shape other inputs may still settle.
class SPARLOOM_API SparseFile {
 public:
  SparseFile(const std::string& path, const ReadOptions& options, int axes);

  bool states_shape() const;
  // The one that it states, or else what its largest ids give.
  Extents shape() const;
  // Takes a row of values for each entry that the file lists, and puts them in the result's stored order.
  // For BSR, it also takes whole blocks: in the file's order if it has such blocks, and else in stored order.
  Array in_stored_order(const Parameter& like, const Array& values);

  // Either uses the entries up.
  SparseMatrix matrix(const Extents& shape);
  CooTensor tensor(const Extents& shape);
  // Of that result: whether it lost the file's order, and how many entries were added to earlier ones.
  bool rearranged() const;
  int64_t merged() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

// Whether a parameter's declared shape uses the size. False if the kernel has no such size.
SPARLOOM_API bool shape_uses(const Kernel& kernel, std::string_view parameter, std::string_view size);

// What an integer parameter's values index, so that valid ones can be made up.
struct IndexUse {
  std::vector<std::pair<std::string, int>> axes;  // of parameters
  std::optional<int64_t> fixed_extent;            // the shortest axis of a shared or local array
  bool bounds_loops = false;                      // they are offsets, between which loops count
};
SPARLOOM_API IndexUse index_use(const Program& program, std::string_view parameter);

// Kernels in the text language. `whole` is what `gradient` gives, and the other two do the same for training.
// `forward` takes the inputs and inouts. It gives the outputs, the inouts' new values, and what is worth
// keeping. `backward` takes the same, then some of those results by their names, and then each d_Y.
struct GradientTexts {
  std::string whole, forward, backward;
};
SPARLOOM_API GradientTexts gradient_texts(const Program& program,
                                          const std::vector<std::string>& with_respect_to,
                                          const std::vector<std::pair<std::string, Type>>& types = {});

// The whole text that a program was parsed from, and the name of its file.
SPARLOOM_API std::pair<std::string, std::string> source_of(const Program& program);

// The same program, with these matrices declared `coo`.
SPARLOOM_API Program with_edge_lists(const Program& program, const std::vector<std::string>& matrices);

// Each size with its value; a dynamic one's is that which the plan was shown.
SPARLOOM_API std::vector<std::pair<std::string, int64_t>> sizes_of(const Plan& plan);

// Whether a run checks any index, divisor or shift, and so may fail on some data.
SPARLOOM_API bool has_checks(const Plan& plan);

// As `check`, but it does not wait, and so knows only of runs that have finished. The kernel must have no
// open types and no sparse output.
SPARLOOM_API void check_finished(const Kernel& kernel, Stream stream);
SPARLOOM_API void check_finished(Plan& plan, Stream stream);

// Each extent in a parameter's declaration, as sizes, integers and operators such as "+()" in postfix order.
// A `like` tensor has its trailing axes alone, and a ragged one nothing.
SPARLOOM_API std::vector<std::vector<std::string>> declared_extents(const Kernel& kernel,
                                                                    std::string_view parameter);

// The checked kernel as JSON: its parameters, its sizes and its body, with `let` functions inlined and every
// cast written out. Each node has a "kind", which is "unknown" for one that this does not describe. A
// variable or a tensor is "name#number". Type parameters that `types` leaves out are typical. A kernel that
// would be expanded has only a "refusal".
SPARLOOM_API std::string checked_tree(const Program& program,
                                      const std::vector<std::pair<std::string, Type>>& types = {});

// "; did you mean 'x'?" for the candidate nearest to `name`, or nothing if none is near.
SPARLOOM_API std::string did_you_mean(std::string_view name, const std::vector<std::string>& candidates);

// Versions, back ends, devices and the cache, a line each.
SPARLOOM_API std::string info();

struct CacheUsage {
  std::string folder;  // empty if nothing is cached on disk
  int64_t entries = 0;
  int64_t bytes = 0;
  int64_t limit_bytes = 0;
};
SPARLOOM_API CacheUsage cache_usage();
// Removes the compiled kernels. Tuning records stay.
SPARLOOM_API void clear_cache();

}  // namespace sparloom::tools
