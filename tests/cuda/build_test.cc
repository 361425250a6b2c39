// What the real build gives where there is no GPU.
#include "absl/strings/match.h"
#include "tests/support/run.h"

namespace lockstep {
namespace {

TEST(Ptxas, ReportsNoSpillsInAnyKernel) {
  std::map<std::string, int> kernels;  // By architecture.
  for (const std::string& file : ListFolder("kernels/cuda")) {
    std::string function;
    for (const std::string_view line : absl::StrSplit(ReadFile("kernels/cuda/" + file), '\n')) {
      if (absl::StrContains(line, "Compiling entry function"))
        ++kernels[std::string(line.substr(line.rfind(' ') + 1))];
      if (absl::StrContains(line, "Function properties for")) function = line;
      if (absl::StrContains(line, "spill")) {
        EXPECT_THAT(line, testing::EndsWith(" 0 bytes spill stores, 0 bytes spill loads"))
            << function;
      }
    }
  }
  EXPECT_GT(kernels["'sm_80'"], 40);
  EXPECT_EQ(kernels["'sm_80'"], kernels["'sm_90'"]);
}

TEST(Program, SaysWhenThereIsNoGpu) {
  const std::string failure = FailureOf([] {
    Shell(
        "CUDA_VISIBLE_DEVICES= trainer/lockstep generate --model_name_or_path=x --prompt=a "
        "--device=cuda");
  });
  EXPECT_THAT(
      failure,
      testing::MatchesRegex(
          "lockstep: --device=cuda: (there is no NVIDIA driver|no GPU was found).*nvidia-smi.*"));
}

TEST(Bundle, IsSmallRunsFromAnyFolderAndSkipsWithoutAGpu) {
  const std::string archive = "tests/cuda/lockstep-gpu-check.tar.gz";
  EXPECT_LT(std::filesystem::file_size(archive), 50 << 20);
  Shell("tar -xzf ", archive, " -C ", ScratchPath(""));
  const std::string check =
      absl::StrCat("OUT=", ScratchPath("logs"),
                   " CUDA_VISIBLE_DEVICES= ", ScratchPath("lockstep-gpu-check/check.sh"));
  EXPECT_THAT(FailureOf([&] { Shell(check); }),
              AllOf(testing::HasSubstr("runs on two CPU ranks"),
                    testing::HasSubstr("[  PASSED  ] 0 tests"), testing::HasSubstr("SKIPPED: ")));
}

}  // namespace
}  // namespace lockstep
