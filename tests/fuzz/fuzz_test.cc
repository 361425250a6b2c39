// A short run of the fuzz targets that needs no libFuzzer.
#include "core/testing.h"
#include "io/file.h"
#include "tests/fuzz/targets.h"
#include "tests/support/dice.h"

namespace lockstep::fuzz {
namespace {

std::string Damaged(std::string bytes, Dice& dice) {
  const size_t at = dice.From(0, std::ssize(bytes) - 1);
  if (dice.OneIn(4)) return bytes.substr(0, at);
  const std::string noise =
      dice.Word({"", "-", "0", "9223372036854775807", "[", "\"", "\xff", {'\0'}});
  return bytes.replace(at, dice.From(0, 2), noise);
}

TEST(Parsers, TakeTheirSeedsAndRefuseOrTakeDamagedOnes) {
  for (const Target& target : Targets(ScratchPath(""))) {
    SCOPED_TRACE(target.name);
    for (const std::string& seed : target.seeds)
      EXPECT_EQ(FailureOf([&] { target.parse(seed); }), "(no error)");
    int refused = 0;
    for (int64_t trial = 0; trial < Setting("TRIALS", 200); ++trial) {
      Dice dice(trial);
      try {
        target.parse(Damaged(dice.Among(target.seeds), dice));
      } catch (const Error&) {
        ++refused;
      }
    }
    EXPECT_GT(refused, 0);
  }
}

}  // namespace
}  // namespace lockstep::fuzz
