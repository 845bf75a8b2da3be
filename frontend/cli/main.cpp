#include <csignal>
#include <cstdio>
#include <new>

#include "request.h"
#include "terminal.h"

int main(int argc, char** argv) {
  using namespace sparloom::cli;
  // A write past the limit on file size then fails, and its temporary file is removed.
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    if (const std::optional<Request> request = parse_command_line(argc, argv)) perform(*request);
    finish_printing();
    return 0;
  } catch (const UsageError& error) {
    report(std::string("error: ") + error.what());
    return 2;
  } catch (const sparloom::Error& error) {
    report(error.what());
  } catch (const std::bad_alloc&) {
    report("error: out of memory");
  } catch (const std::exception& error) {
    report(std::string("internal error: ") + error.what());
  }
  return 1;
}
