// Runs the kernels' tests on each instruction set.
#include "kernels/cpu/isa.h"

#include "kernels/testing.h"

namespace lockstep::kernels {

std::vector<std::string> TestedNames() { return cpu::SupportedIsas(); }

std::string ChooseTested(const std::string& name) {
  OrThrow(cpu::SetIsa(name));
  return "";
}

const Backend& Tested() { return cpu::CurrentBackend(); }

}  // namespace lockstep::kernels
