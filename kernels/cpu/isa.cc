#include "kernels/cpu/isa.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "hwy/highway.h"
#include "hwy/targets.h"
#include "kernels/cpu/install.h"

namespace lockstep::kernels::cpu {
namespace {

std::string IsaName(int64_t target) {
  return target == HWY_AVX3 ? "avx512" : absl::AsciiStrToLower(hwy::TargetName(target));
}

const std::vector<int64_t>& Targets() {
  static const auto* const targets = new std::vector(hwy::SupportedAndGeneratedTargets());
  return *targets;
}

struct Choice {
  int64_t target;
  Backend backend;
};

Choice Choose(int64_t target) {
  hwy::GetChosenTarget().Update(target);
  Choice choice{target, {}};
  for (const auto install : {InstallAttention, InstallDropout, InstallElementwise, InstallGemm,
                             InstallGradientSum, InstallIndexing, InstallMovement, InstallNorm,
                             InstallReduce, InstallSoftmax, InstallUpdate}) {
    install(choice.backend);
  }
  return choice;
}

Choice& Current() {
  static Choice choice = Choose(Targets().front());
  return choice;
}

}  // namespace

std::vector<std::string> SupportedIsas() {
  std::vector<std::string> names;
  for (const int64_t target : Targets()) names.push_back(IsaName(target));
  return names;
}

absl::Status SetIsa(std::string_view name) {
  for (const int64_t target : Targets()) {
    if (IsaName(target) == name) {
      Current() = Choose(target);
      return absl::OkStatus();
    }
  }
  return absl::InvalidArgumentError(absl::StrCat("this machine has no instruction set '", name,
                                                 "'; it has ",
                                                 absl::StrJoin(SupportedIsas(), ", ")));
}

std::string CurrentIsa() { return IsaName(Current().target); }

const Backend& CurrentBackend() { return Current().backend; }

}  // namespace lockstep::kernels::cpu
