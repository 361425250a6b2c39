// libFuzzer's entry points, for the target that FUZZ_TARGET names. tests/fuzz/run.sh starts it.
#include <algorithm>

#include "core/error.h"
#include "io/file.h"
#include "tests/fuzz/targets.h"

namespace lockstep::fuzz {
namespace {

// The first call also writes its seeds.
const Target& Chosen() {
  static const Target chosen = [] {
    const std::string folder = Environment("FUZZ_FOLDER");
    const std::vector<Target> all = Targets(folder + "/scratch");
    const auto target = std::ranges::find(all, Environment("FUZZ_TARGET"), &Target::name);
    Require(target != all.end(), "there is no fuzz target '", Environment("FUZZ_TARGET"), "'");
    MakeFolders(folder + "/corpus");
    for (size_t i = 0; i < target->seeds.size(); ++i)
      WriteFile(absl::StrCat(folder, "/corpus/seed", i), target->seeds[i]);
    return *target;
  }();
  return chosen;
}

}  // namespace

extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  Chosen();
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  try {
    Chosen().parse({data, size});
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a refusal is right.
  }
  return 0;
}

}  // namespace lockstep::fuzz
