// What the real build gives where there is no GPU.
#include "absl/strings/match.h"
#include "tests/support/run.h"

namespace lockstep {
namespace {

TEST(Ptxas, ReportsNoSpillsInAnyKernel) {
  std::map<std::string, int> kernels;  // By architecture.
  for (const std::string& file : ListFolder("kernels/cuda")) {
    if (!file.ends_with(".ptxas")) continue;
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

// The PTX of the kernels of one source whose names have all of `words`.
std::vector<std::string> Kernels(const std::string& source, const std::vector<std::string>& words) {
  const std::string ptx = ReadFile("kernels/cuda/" + source + ".cu.ptx");
  std::vector<std::string> kernels = absl::StrSplit(ptx, ".entry ");
  std::erase_if(kernels, [&](const std::string& kernel) {
    const std::string name = kernel.substr(0, kernel.find('('));
    return !name.starts_with("_Z") || !std::ranges::all_of(words, [&](const std::string& word) {
      return absl::StrContains(name, word);
    });
  });
  return kernels;
}

TEST(Ptx, TheUpdateTheSumsAndTheEmbeddingsGradientStore128BitsAtOnce) {
  for (const auto& [source, kernel] : {std::pair{"update", "WeightUpdate"},
                                       {"gradient_sum", "4Term"},
                                       {"norms", "NormGradKernel"}}) {
    EXPECT_THAT(Kernels(source, {kernel}),
                testing::ElementsAre(testing::ContainsRegex("st.global.wb.v4")));
  }
  for (const char* caller : {"EmbeddingGrad", "AccumulateRows"}) {
    EXPECT_THAT(
        Kernels("indexing", {"ForEachRowSum", caller}),
        AllOf(testing::SizeIs(2), testing::Each(testing::ContainsRegex("st.global.wb.v4"))));
  }
}

TEST(Ptx, EachKernelOfAttentionLoadsItsTilesAsynchronously) {
  EXPECT_THAT(
      Kernels("attention", {}),
      AllOf(testing::SizeIs(15), testing::Each(testing::HasSubstr("cp.async.cg.shared.global"))));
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

constexpr char kArchive[] = "tests/cuda/lockstep-gpu-check.tar.gz";

// Returns the script's exit status, and its summary.
std::string RunCheck(const std::string& variables, const std::string& stages) {
  Shell("OUT=", ScratchPath("logs"), " ", variables, " ",
        ScratchPath("lockstep-gpu-check/check.sh"), " ", stages, " >/dev/null; echo status $?");
  return ReadFile(ScratchPath("shell.log")) + ReadFile(ScratchPath("logs/summary.txt"));
}

TEST(Bundle, IsSmallRunsFromAnyFolderAndSkipsWithoutAGpu) {
  EXPECT_LT(std::filesystem::file_size(kArchive), 50 << 20);
  Shell("tar -xzf ", kArchive, " -C ", ScratchPath(""));
  EXPECT_THAT(RunCheck("CUDA_VISIBLE_DEVICES=", ""),
              testing::MatchesRegex("status 77\nSKIPPED: .*(no NVIDIA driver|no GPU was found).*"));
  const std::string rows =
      Scratch("rows.jsonl", "{\"input_ids\": [1, 2]}\n{\"input_ids\": [3, 4]}\n");
  Shell(ScratchPath("lockstep-gpu-check/bin/lockstep"),
        " train --nproc=2 --task=causal_lm --train_file=", rows,
        " --per_device_train_batch_size=1 --output_dir=", ScratchPath("out"),
        " --cache_dir=", ScratchPath("cache"), " --config_name=",
        Scratch("tiny.json", R"({"model_type": "gpt2", "n_layer": 1, "n_embd": 12})"));
}

TEST(Bundle, AStageThatHangsOrCrashesFailsAndTheNextOnesStillRun) {
  Shell("tar -xzf ", kArchive, " -C ", ScratchPath(""));
  WriteFile(ScratchPath("lockstep-gpu-check/bin/on_gpu"), R"(#!/bin/sh
case $1 in *=On/*) sleep 60 ;; *=*OpOnGpu*) kill -SEGV $$ ;; esac
echo '[       OK ] A.Case'
)");
  Shell("chmod +x ", ScratchPath("lockstep-gpu-check/bin/on_gpu"));
  EXPECT_THAT(
      RunCheck("LIMIT=2", "kernels ops training"),
      testing::ContainsRegex(
          "status 1\n.*kernels: FAILED, timed out after 2 s\n.*ops: FAILED.*training: passed"));
}

}  // namespace
}  // namespace lockstep
