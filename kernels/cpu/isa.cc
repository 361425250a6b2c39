#include "kernels/cpu/isa.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "hwy/highway.h"
#include "hwy/targets.h"
#include "kernels/cpu/inference/amx_blocks.h"
#include "kernels/cpu/install.h"
#include "kernels/cpu/products/amx_unit.h"

namespace lockstep::kernels::cpu {
namespace {

// A Highway target for all kernels, and perhaps a special unit for bf16 products.
struct Isa {
  std::string name;
  int64_t target;
  bool dot_products = false;
  std::optional<Unit> amx;
};

std::vector<Isa> Avx512Isas() {
  std::vector<Isa> isas = {{"avx512", HWY_AVX3}};
#ifdef __x86_64__
  __builtin_cpu_init();
  // On AMD's cores the dot products are twice as fast as FMAs, and on Intel's half as fast.
  if (__builtin_cpu_supports("avx512bf16"))
    isas.insert(__builtin_cpu_is("amd") ? isas.begin() : isas.end(),
                {"avx512_bf16", HWY_AVX3, true});
#endif
  if (const auto amx = AmxUnit()) isas.insert(isas.begin(), {"amx", HWY_AVX3, false, amx});
  return isas;
}

std::vector<Isa> FindIsas() {
  std::vector<Isa> isas;
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    if (target == HWY_AVX3) {
      isas = Avx512Isas();  // It is the first.
    } else {
      isas.push_back({absl::AsciiStrToLower(hwy::TargetName(target)), target});
    }
  }
  return isas;
}

const std::vector<Isa>& Isas() {
  static const auto* const isas = new std::vector(FindIsas());
  return *isas;
}

struct Choice {
  const Isa* isa;
  Units units;
  BlockUnits block_units;
  Backend backend;
};

Choice Choose(const Isa& isa) {
  hwy::GetChosenTarget().Update(isa.target);
  Choice choice{&isa, VectorUnits(isa.dot_products), {VectorBlockUnit(), VectorBlockUnit()}, {}};
  if (isa.amx) {
    choice.units.bf16 = *isa.amx;
    choice.block_units.many_rows = AmxBlockUnit();
  }
  for (const auto install : {InstallAttention, InstallDropout, InstallElementwise, InstallFused,
                             InstallGemm, InstallGradientSum, InstallIndexing, InstallMovement,
                             InstallNorm, InstallReduce, InstallSoftmax, InstallUpdate}) {
    install(choice.backend);
  }
  choice.backend.norm_grad = [](const NormGradInputs& in, const NormGradients& grads) {
    NormGradInSteps(CurrentBackend(), in, grads);
  };
  return choice;
}

Choice& Current() {
  static Choice choice = Choose(Isas().front());
  return choice;
}

}  // namespace

std::vector<std::string> SupportedIsas() {
  std::vector<std::string> names;
  for (const Isa& isa : Isas()) names.push_back(isa.name);
  return names;
}

absl::Status SetIsa(std::string_view name) {
  for (const Isa& isa : Isas()) {
    if (isa.name == name) {
      Current() = Choose(isa);
      return absl::OkStatus();
    }
  }
  return absl::InvalidArgumentError(absl::StrCat("this machine has no instruction set '", name,
                                                 "'; it has ",
                                                 absl::StrJoin(SupportedIsas(), ", ")));
}

std::string CurrentIsa() { return Current().isa->name; }

Units& CurrentUnits() { return Current().units; }

BlockUnits& CurrentBlockUnits() { return Current().block_units; }

const Backend& CurrentBackend() { return Current().backend; }

}  // namespace lockstep::kernels::cpu
