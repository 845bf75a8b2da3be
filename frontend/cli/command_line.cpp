#include <fmt/format.h>

#include <CLI/CLI.hpp>

#include "request.h"
#include "sparloom/tools.h"

namespace sparloom::cli {
namespace {

constexpr const char* kExamples = R"(Examples:
  sparloom run spmm.loom A=graph.mtx B=features.npy -o C=result.npy
  sparloom run -e 'kernel k(x: f32[N]) -> (y: f32[]) { y[] = sum(x[i] for i) }' x=random --size N=1000
  sparloom emit spmm.loom --target cuda
  sparloom export spmm.loom --size N=64 -o kernels
  sparloom explain spmm.loom A=graph.mtx --size N=64
  sparloom bench spmm.loom A=graph.mtx B=random --size N=64 --tune

Run 'sparloom COMMAND --help' for a command's options.)";

constexpr const char* kInputs = R"(An input is NAME=VALUE, where VALUE is one of
  a file      .npy, .npz, .mtx, .smtx, .tns, an edge list or dense text, each also gzipped; - is standard input
  a number    for a scalar or a rank-0 tensor
  random      valid random contents; --size gives the sizes that no file fixes
  random:N    N entries in each row of a sparse matrix, or integers from 0 to N - 1

--read NAME:OPTION says how to read a file, where OPTION is one of
  base=1                    ids start from 1
  symmetric                 each edge is listed once, and goes both ways
  repeats=keep              parallel edges stay apart; the default is repeats=sum
  columns=user,film,stars   the source, the target and perhaps the weight, by name or by place from 0

Example:
  )";

// The words as typed, before they are checked.
struct Words {
  std::vector<std::string> positional;
  std::vector<std::string> outputs;
  std::vector<std::string> sizes;
  std::vector<std::string> types;
  std::vector<std::string> readings;
  std::string text;
  std::string target;
  std::string barriers = "auto";
  std::string cache_action = "show";
};

class Grammar {
 public:
  Grammar() {
    app_.set_version_flag("--version", std::string("sparloom ") + version());
    app_.footer(kExamples);
    app_.require_subcommand(0, 1);
    app_.allow_extras();
    add_emit();
    add_export();
    add_grad();
    add_run();
    add_explain();
    add_bench();
    add_command("info", "Show versions, back ends, devices and the cache", Command::info);
    add_command("cache", "Show or clear the cache of compiled kernels", Command::show_cache)
        .add_option("action", words_.cache_action, "show (the default) or clear");
  }

  std::optional<Request> parse(int argc, const char* const* argv) {
    try {
      app_.parse(argc, argv);
    } catch (const CLI::Success& done) {
      app_.exit(done);
      return std::nullopt;
    } catch (const CLI::ParseError& error) {
      throw UsageError(error.what());
    }
    return checked_request();
  }

 private:
  CLI::App& add_command(const std::string& name, const std::string& summary, Command command) {
    return *app_.add_subcommand(name, summary)->footer("")->callback([this, command] {
      request_.command = command;
    });
  }

  void add_choice_of_kernel(CLI::App& app, const std::string& arguments, const std::string& form) {
    app.add_option("ARGUMENTS", words_.positional, arguments)->type_name(form);
    app.add_option("-e", words_.text, "The kernel's text, in place of its file");
    app.add_option("--kernel", request_.kernel, "Which kernel, if there are several")->type_name("NAME");
    app.add_option("--type", words_.types, "A generic kernel's type, if no NumPy file should fix it")
        ->type_name("NAME=TYPE")
        ->allow_extra_args(false);
  }

  CLI::App& add_kernel_command(const std::string& name, const std::string& summary, Command command,
                               const std::string& example) {
    CLI::App& app = add_command(name, summary, command);
    app.footer(kInputs + example);
    add_choice_of_kernel(app, "The kernel's file, then its inputs", "FILE NAME=VALUE");
    app.add_option("--target", words_.target, "The default is the GPU if there is one")
        ->type_name("cpu|cuda|sim");
    app.add_option("--size", words_.sizes, "A size that no input fixes")
        ->type_name("NAME=N")
        ->allow_extra_args(false);
    app.add_option("--read", words_.readings, "How to read an input's file; see below")
        ->type_name("NAME:OPTION")
        ->allow_extra_args(false);
    app.add_flag("--no-plan", request_.no_plan, "Take the direct path, which inspects nothing");
    app.add_option("--dynamic", request_.plan.dynamic, "Plan for any value of this size")
        ->type_name("NAME")
        ->allow_extra_args(false)
        ->excludes("--no-plan");
    app.add_option("--barriers", words_.barriers, "How barriers are placed")->type_name("auto|block|manual");
    app.add_flag("--unchecked", request_.compile.unchecked, "Do not check indices");
    app.add_flag("--deterministic", request_.compile.deterministic,
                 "Give the same bits on every run, or refuse");
    app.add_flag("--tf32", request_.compile.tf32, "Let products of f32 round their operands to TF32");
    return app;
  }

  void add_architecture(CLI::App& app) {
    app.add_option("--arch", request_.compile.arch,
                   "Schedule for this GPU: " + CLI::detail::join(tools::architectures(), ", "))
        ->type_name("sm_NN");
  }

  void add_emit() {
    CLI::App& app =
        add_kernel_command("emit", "Print the generated CUDA C++ or LLVM IR; needs no GPU", Command::emit,
                           "sparloom emit spmm.loom --target cuda A=graph.mtx --size N=64");
    CLI::Option* stage =
        app.add_option("--stage", request_.stage, "Print the IR after this pass, or ptx or asm");
    app.add_flag("--standalone", request_.standalone, "Add a launcher, so that nvcc builds the file alone")
        ->excludes(stage);
    add_architecture(app);
  }

  void add_export() {
    CLI::App& app =
        add_kernel_command("export", "Write a .cu and a .h that build with nvcc alone; needs no GPU",
                           Command::export_cuda, "sparloom export spmm.loom --size N=64 -o kernels");
    app.add_option("-o,--output", request_.folder, "The folder for NAME.cu and NAME.h")
        ->type_name("DIR")
        ->required();
    app.add_option("--name", request_.export_name,
                   "Of the files and their functions; the default is the kernel's")
        ->type_name("NAME");
    app.remove_option(app.get_option("--dynamic"));
    add_architecture(app);
  }

  void add_grad() {
    CLI::App& app = add_command("grad", "Print a kernel's gradient, as a kernel", Command::grad);
    app.footer("Example:\n  sparloom grad gat.loom --wrt left,right,X > gat_gradient.loom");
    add_choice_of_kernel(app, "The kernel's file", "FILE");
    app.add_option("--wrt", request_.with_respect_to, "The inputs to take it with respect to")
        ->type_name("NAME,...")
        ->delimiter(',')
        ->allow_extra_args(false)
        ->required();
  }

  void add_run() {
    add_kernel_command("run", "Run a kernel, and print or save its outputs", Command::run,
                       "sparloom run spmm.loom A=graph.mtx B=features.npy -o C=result.npy")
        .add_option("-o,--output", words_.outputs, "Save an output as .npy, .mtx or (if sparse) .npz or .tns")
        ->type_name("NAME=FILE")
        ->allow_extra_args(false);
  }

  void add_explain() {
    CLI::App& app = add_kernel_command("explain", "Show the schedule, the launches and the barriers, and why",
                                       Command::explain,
                                       "sparloom explain spmm.loom --target cuda A=graph.mtx --size N=64");
    app.add_flag("--json", request_.json, "Print JSON");
    add_architecture(app);
  }

  void add_bench() {
    CLI::App& app = add_kernel_command("bench", "Time compiling, planning and running", Command::bench,
                                       "sparloom bench spmm.loom A=graph.mtx B=random --size N=64 --tune");
    CLI::Option* tune = app.add_flag("--tune", request_.plan.tune, "Search for a faster schedule first");
    tune->excludes("--no-plan");
    app.add_option("--tune-seconds", request_.plan.tune_seconds, "The search's time budget (10)")
        ->needs(tune);
    app.add_option("--tuning-file", request_.plan.tuning_file, "Where tuned schedules are kept")
        ->type_name("FILE");
  }

  // The position of `word` among the choices.
  static size_t choose(const std::string& what, const std::string& word,
                       const std::vector<std::string>& choices) {
    const auto found = std::find(choices.begin(), choices.end(), word);
    if (found != choices.end()) return found - choices.begin();
    std::string hint = tools::did_you_mean(word, choices);
    if (hint.empty()) hint = "; choose from " + CLI::detail::join(choices, ", ");
    throw UsageError(fmt::format("unknown {} '{}'{}", what, word, hint));
  }

  static std::vector<Binding> bindings(std::span<const std::string> words, std::string_view form) {
    std::vector<Binding> result;
    for (const std::string& word : words) {
      const size_t equals = word.find('=');
      if (equals == 0 || equals == std::string::npos || equals + 1 == word.size()) {
        throw UsageError(fmt::format("expected {}, not '{}'", form, word));
      }
      Binding binding = {word.substr(0, equals), word.substr(equals + 1)};
      if (std::ranges::count(result, binding.name, &Binding::name) > 0) {
        throw UsageError(fmt::format("'{}' is given twice", binding.name));
      }
      result.push_back(std::move(binding));
    }
    return result;
  }

  const CLI::App& chosen_command() const {
    const std::vector<std::string> unknown = app_.remaining(true);
    if (app_.get_subcommands().empty()) {
      if (unknown.empty()) throw UsageError("no command is given\n\n" + app_.help());
      std::vector<std::string> names = {"--help", "--version"};
      for (const CLI::App* command : app_.get_subcommands({})) names.push_back(command->get_name());
      choose("command", unknown.front(), names);
    }
    const CLI::App& command = *app_.get_subcommands().front();
    std::vector<std::string> flags;
    for (const CLI::Option* option : command.get_options()) {
      if (option->nonpositional()) flags.push_back(option->get_name());
    }
    for (const std::string& word : unknown) {
      if (word == "--") continue;
      choose("option", word.substr(0, word.find('=')), flags);
      throw UsageError(fmt::format("'{}' must come after '{}'", word, command.get_name()));
    }
    return command;
  }

  void check_architecture() const {
    const std::vector<std::string> known = tools::architectures();
    if (std::ranges::count(known, request_.compile.arch) == 0) {
      throw UsageError(fmt::format("unknown architecture '{}'; choose from {}", request_.compile.arch,
                                   CLI::detail::join(known, ", ")));
    }
    if (request_.target && request_.target->kind == Target::Kind::cpu) {
      throw UsageError("--arch names a GPU, so it cannot go with --target cpu");
    }
  }

  void check_kernel_words(const CLI::App& command) {
    std::span<const std::string> positional = words_.positional;
    if (command.count("-e") > 0) {
      request_.text = words_.text;
    } else if (positional.empty()) {
      throw UsageError("no kernel is given; name its file, or give its text with -e");
    } else {
      request_.file = positional.front();
      positional = positional.subspan(1);
    }
    request_.inputs = bindings(positional, "an input as NAME=FILE, NAME=NUMBER or NAME=random");
    request_.outputs = bindings(words_.outputs, "-o NAME=FILE");
    request_.sizes = bindings(words_.sizes, "--size NAME=N");
    for (const std::string& word : words_.readings) {
      const size_t colon = word.find(':');
      if (colon == 0 || colon == std::string::npos || colon + 1 == word.size())
        throw UsageError(fmt::format("expected --read NAME:OPTION, such as A:base=1, not '{}'", word));
      request_.readings.push_back({word.substr(0, colon), word.substr(colon + 1)});
    }
    std::vector<std::string> type_names;
    for (const Type type : tools::element_types()) type_names.emplace_back(name_of(type));
    for (const auto& [name, type] : bindings(words_.types, "--type NAME=TYPE"))
      request_.compile.types.emplace_back(name, tools::element_types()[choose("type", type, type_names)]);
    if (std::ranges::count(request_.inputs, "-", &Binding::value) + (request_.file == "-" ? 1 : 0) > 1) {
      throw UsageError("standard input can be read only once");
    }
    if (request_.command == Command::grad) {
      if (!request_.inputs.empty())
        throw UsageError("'grad' takes no inputs; run the kernel that it prints on them");
      return;
    }
    if (command.count("--target") > 0) {
      request_.target = {static_cast<Target::Kind>(choose("target", words_.target, {"cpu", "cuda", "sim"}))};
    }
    if (const CLI::Option* arch = command.get_option_no_throw("--arch"); arch != nullptr && arch->count() > 0)
      check_architecture();
    request_.compile.barriers =
        static_cast<Barriers>(choose("barrier mode", words_.barriers, {"auto", "block", "manual"}));
    if (!request_.stage.empty()) choose("stage", request_.stage, tools::stages());
    if (!(request_.plan.tune_seconds > 0)) throw UsageError("--tune-seconds must be positive");
  }

  Request checked_request() {
    const CLI::App& command = chosen_command();
    if (request_.command == Command::show_cache) {
      if (choose("action", words_.cache_action, {"show", "clear"}) == 1)
        request_.command = Command::clear_cache;
    } else if (request_.command != Command::info) {
      check_kernel_words(command);
    }
    return request_;
  }

  CLI::App app_{"Compiles sparse and gather kernels for GPUs and CPUs, and runs them.", "sparloom"};
  Words words_;
  Request request_;
};

}  // namespace

std::optional<Request> parse_command_line(int argc, const char* const* argv) {
  return Grammar().parse(argc, argv);
}

}  // namespace sparloom::cli
