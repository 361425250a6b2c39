// Files past each limit that docs/reliability.md states.
#include <sys/resource.h>

#include "data/files/line_reader.h"
#include "ops/ops.h"
#include "tests/support/recipes.h"

namespace lockstep {
namespace {

int64_t PeakMiB() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss >> 10;
}

// It takes no room on the disk.
std::string Sparse(std::string_view name, std::string_view start, int64_t bytes) {
  std::filesystem::resize_file(Scratch(name, start), bytes);
  return ScratchPath(name);
}

std::string WithLength(int64_t length, std::string_view header = "") {
  return absl::StrCat(BytesOf(std::span(&length, 1)), header);
}

TEST(Limits, ALargeFileIsRefusedBeforeItIsHeld) {
  const int64_t before = PeakMiB();
  std::string line;
  EXPECT_FAILS(LineReader(Sparse("long.txt", "text", 1 << 30)).Next(line),
               "long.txt:1: the line is longer than 256 MiB");
  EXPECT_FAILS(Json::ParseFile(Sparse("config.json", "{}", 1 << 30)),
               "config.json has 1024 MiB, and a file of its kind may have 512");
  EXPECT_FAILS(SafetensorsReader(Sparse("w", WithLength(200'000'000), 1 << 30)),
               "at most 100000000 bytes");
  EXPECT_LT(PeakMiB() - before, 64);
}

TEST(Limits, ALongLineBelowTheLimitIsRead) {
  const std::string text(5 << 20, 'a');
  std::string line;
  ASSERT_TRUE(LineReader(Sparse("long.txt", text + "\n", 1 << 30)).Next(line));
  EXPECT_TRUE(line == text);
}

TEST(Limits, ATensorHasAtMost32Axes) {
  const Json entry = Json::Object{
      {"dtype", "F32"}, {"shape", Json::Array(33, 1)}, {"data_offsets", Json::Array{0, 4}}};
  const std::string header = Json(Json::Object{{"w", entry}}).ToString();
  EXPECT_FAILS(SafetensorsReader(Scratch("w", WithLength(std::ssize(header), header + "1234"))),
               "at most 32 axes");
  EXPECT_FAILS(Unsqueeze(Zeros(Shape(32, 1)), 0), "at most 32 axes, not 33");
}

TEST(Limits, AModelThatIsTooLargeIsRefusedBeforeItIsAllocated) {
  const int64_t before = PeakMiB();
  for (const auto& [sizes, message] :
       {std::pair{R"("n_embd": 1000000000)", "\"n_embd\" must be from 1 to 16777216"},
        {R"("n_layer": 1000000)", "\"n_layer\" must be from 1 to 4096"},
        {R"("n_layer": 1, "n_embd": 1200000)", "the run would be out of memory"}}) {
    const Recipe huge{"", absl::StrCat(R"({"model_type": "gpt2", )", sizes, "}"), ""};
    EXPECT_FAILS(Lockstep(TrainCommand(huge, ScratchPath("out"))), message);
  }
  EXPECT_LT(PeakMiB() - before, 64);
}

}  // namespace
}  // namespace lockstep
