// Prints the label of each line of standard input. It has no model code, and takes any classifier
// that `compile --for=inference` wrote.
#include <iostream>

#include "lockstep_runtime.h"

int main(int argc, char** argv) try {
  lockstep::Require(argc == 2, "usage: serve PROGRAM_FOLDER");
  const lockstep::Program program = lockstep::OrThrow(lockstep::Program::Load(argv[1]));
  for (std::string line; std::getline(std::cin, line);)
    std::cout << program.Classify({{line, {}}})[0].label << '\n';
  return 0;
} catch (const lockstep::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
