#include "trainer/config/agreement.h"

#include <dlfcn.h>

#include "distributed/host.h"
#include "io/sha256.h"
#include "trainer/config/flag_table.h"
#include "trainer/config/flags.h"
#include "trainer/config/settings.h"

namespace lockstep::trainer {
namespace {

std::string BuildHash() {
  std::string hashes = Sha256::Of(File("/proc/self/exe"));
  if (Dl_info code{}; dladdr(reinterpret_cast<void*>(&BuildHash), &code) != 0 &&
                      std::string_view(code.dli_fname).ends_with(".so"))
    hashes += Sha256::Of(File(code.dli_fname));
  return Sha256::Of(hashes).substr(0, 16);
}

}  // namespace

void CheckRanksAgree(const Json& own) {
  if (distributed::Group(distributed::Axis::kWorld).size() == 1) return;
  const std::vector<std::string> all =
      distributed::GatherText(own.ToString(), "comparing the ranks");
  for (size_t rank = 1; rank < all.size(); ++rank) {
    if (all[rank] == all[0]) continue;
    if (const std::optional<Difference> found =
            FirstDifference(Json::Parse(all[0]), Json::Parse(all[rank]))) {
      Fail(ErrorKind::kFailedPrecondition, "the ranks differ in ", found->name, ": rank 0 has ",
           found->first, ", and rank ", rank, " has ", found->second, "; start them all alike");
    }
  }
}

void CheckRanksStartAlike(const Options& options) {
  const char* command = options.verifies              ? "verify"
                        : options.command == kTrain   ? "train"
                        : options.command == kEval    ? "eval"
                        : options.command == kPredict ? "predict"
                                                      : "generate";
  Json own = Json::Object{{"the build of the program", BuildHash()}, {"the command", command}};
  for (const Flag& flag : AllFlags()) {
    if (!flag.Has(Flag::kPerHost))
      own.Set(absl::StrCat("--", flag.name), FlagText(options, flag.name));
  }
  CheckRanksAgree(own);
}

}  // namespace lockstep::trainer
