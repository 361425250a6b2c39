// The `lockstep` program.
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <iostream>

#include "trainer/commands.h"

int main(int argc, char** argv) try {
  // `bazel run` starts a program in a folder of its own. Relative paths mean the user's.
  if (const char* folder = std::getenv("BUILD_WORKING_DIRECTORY"); folder && chdir(folder) != 0) {
    std::cerr << "lockstep: cannot enter " << folder << '\n';
    return 1;
  }
  // A write past a limit on file size then fails with a message, as one to a full disk does.
  std::signal(SIGXFSZ, SIG_IGN);
  const absl::Status status = lockstep::trainer::RunCommand({argv + 1, argv + argc}, std::cout);
  if (!status.ok()) std::cerr << "lockstep: " << status.message() << '\n';
  return status.ok() ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "lockstep: internal error: " << error.what() << '\n';
  return 1;
}
