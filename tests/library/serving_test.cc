// Program::Generate from many threads. The release script also runs this under ThreadSanitizer.
#include <malloc.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <fstream>
#include <latch>
#include <set>
#include <thread>

#include "core/math/random.h"
#include "core/testing.h"
#include "io/json.h"
#include "lockstep_runtime.h"

namespace lockstep {
namespace {

using testing::HasSubstr;

// A page of its cache takes 32 KiB.
constexpr char kSample[] = "tests/testdata/program_v2/int4";
constexpr int64_t kPageBytes = 32 << 10;

Program Sample(const ServingLimits& limits = {}) { return OrThrow(Program::Load(kSample, limits)); }

// Prompts often begin alike, and some texts outgrow the model's 256 positions.
struct Job {
  explicit Job(uint64_t number) {
    int turn = 0;
    const auto draw = [&](uint64_t count) {
      return static_cast<int64_t>(FoldKey(number, ++turn) % count);
    };
    const int64_t topic = draw(4);
    for (int64_t i = 0, length = 1 + draw(230); i < length; ++i)
      prompt += static_cast<char>('a' + FoldKey(i + 9 < length ? topic : number, i) % 26);
    options = {.max_new_tokens = 1 + draw(60), .seed = number};
    if (const int64_t kind = draw(4); kind == 0) {
      options.num_beams = 3;
    } else if (kind > 1) {
      options.temperature = 1.5;
      options.top_p = kind == 2 ? 0.9 : 1;
    }
    if (draw(3) == 0) options.repetition_penalty = 1.3;
    if (draw(3) == 0) cancels_after = 1 + draw(20);
  }

  // The text, and then each token.
  std::string RunOn(const Program& program) const {
    std::string tokens;
    GenerateOptions own = options;
    own.on_token = [&, left = cancels_after](int32_t token, std::string_view /*piece*/) mutable {
      absl::StrAppend(&tokens, " ", token);
      return --left != 0;
    };
    const std::string text = program.Generate(prompt, own);
    return text + tokens;
  }

  std::string prompt;
  GenerateOptions options;
  int64_t cancels_after = 0;
};

std::vector<std::string> OnSixteenThreads(const Program& program, int jobs) {
  std::vector<std::string> results(jobs);
  std::atomic<int> next = 0;
  std::vector<std::jthread> threads(16);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (int job = next++; job < jobs; job = next++) results[job] = Job(job).RunOn(program);
    });
  }
  threads.clear();
  return results;
}

TEST(Serving, EachRequestGivesTheBytesThatItGivesAlone) {
  constexpr int kJobs = 200;
  std::vector<std::string> alone;
  for (int job = 0; job < kJobs; ++job) alone.push_back(Job(job).RunOn(Sample()));
  EXPECT_GT(std::set(alone.begin(), alone.end()).size(), kJobs * 9 / 10);
  // With little room, most requests wait, and kept rows give way.
  for (const ServingLimits& limits :
       {ServingLimits(), {.max_batch = 5, .cache_bytes = 14 * kPageBytes}})
    EXPECT_EQ(OnSixteenThreads(Sample(limits), kJobs), alone);
}

// Sanitizers keep much memory of their own, and allow no new thread after a fork.
#if !defined(__SANITIZE_THREAD__) && !defined(__SANITIZE_ADDRESS__)
int64_t ResidentBytes() {
  malloc_trim(0);
  int64_t mapped = 0;
  int64_t resident = 0;
  std::ifstream("/proc/self/statm") >> mapped >> resident;
  return 4096 * resident;
}

// Were no page freed, the later rounds would take some 60 MiB.
TEST(Serving, MemoryStaysFlat) {
  const Program program = Sample();
  OnSixteenThreads(program, 200);
  const int64_t before = ResidentBytes();
  for (int round = 0; round < 4; ++round) OnSixteenThreads(program, 200);
  EXPECT_LT(ResidentBytes() - before, 12 << 20);
}

// As a server does that loads and warms a model before it starts its workers.
TEST(Serving, AForkedProcessGoesOnGenerating) {
  std::optional<Program> program = Sample();
  const std::string text = program->Generate("a");
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    const bool alike = program->Generate("a") == text;
    program.reset();
    _exit(alike ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}
#endif

TEST(Serving, PiecesMakeTheTextAndComeOnTheCallersThread) {
  std::string by_text;
  std::string by_token;
  const std::thread::id caller = std::this_thread::get_id();
  const auto on_token = [&](int32_t /*token*/, std::string_view piece) {
    EXPECT_EQ(std::this_thread::get_id(), caller);
    by_token += piece;
    return true;
  };
  const std::string text =
      Sample().Generate("ab", {.temperature = 2,
                               .on_text = [&](std::string_view piece) { by_text += piece; },
                               .on_token = on_token});
  EXPECT_EQ(text, Sample().Generate("ab", {.temperature = 2}));
  EXPECT_EQ(by_text, text);
  EXPECT_EQ(by_token, text);
}

TEST(Serving, AFullQueueRefusesAndACancelledOrFailedRequestMakesRoom) {
  const Program program = Sample({.max_requests = 1});
  const std::string expected = program.Generate("a");
  // This request would never end by itself.
  GenerateOptions endless{.max_new_tokens = INT64_MAX, .min_new_tokens = INT64_MAX};
  endless.on_token = [&](int32_t /*token*/, std::string_view /*piece*/) {
    const absl::Status status = CatchErrors([&] { program.Generate("b"); });
    EXPECT_EQ(status.code(), absl::StatusCode::kResourceExhausted);
    EXPECT_THAT(status.message(), HasSubstr("the queue is full"));
    return false;
  };
  program.Generate("a", endless);
  EXPECT_EQ(program.Generate("a"), expected);
  endless.on_token = [](int32_t /*token*/, std::string_view /*piece*/) -> bool {
    Fail("the user's own");
  };
  EXPECT_FAILS(program.Generate("a", endless), "the user's own");
  EXPECT_EQ(program.Generate("a"), expected);
}

TEST(Serving, ACallbackThatWaitsHoldsUpNoOtherRequest) {
  const Program program = Sample();
  std::latch waiting(1);
  std::latch answered(1);
  const auto wait = [&](int32_t /*token*/, std::string_view /*piece*/) {
    waiting.count_down();
    answered.wait();
    return false;
  };
  const std::jthread slow([&] { program.Generate("a", {.on_token = wait}); });
  waiting.wait();
  EXPECT_EQ(program.Generate("b"), Sample().Generate("b"));
  answered.count_down();
}

TEST(Serving, AnotherThreadCancelsARequestThatWaitsOrSearches) {
  const Program program = Sample({.max_batch = 1});
  const auto ask = [&](const std::stop_token& cancel) {
    EXPECT_EQ(
        program.Generate("a", {.max_new_tokens = INT32_MAX, .num_beams = 2, .cancel = cancel}), "");
  };
  {
    const std::jthread first(ask);
    const std::jthread second(ask);
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  EXPECT_EQ(program.Generate("a"), Sample().Generate("a"));
}

TEST(Serving, ARequestThatAloneOverfillsTheCacheIsRefused) {
  const Program program = Sample({.cache_bytes = 2 * kPageBytes});
  EXPECT_FAILS(program.Generate(std::string(129, 'a'), {1}),
               "the cache is too small: at 129 tokens");
  EXPECT_FAILS(program.Generate("a", {.num_beams = 3}), "fewer beams");
  const auto never = [](std::string_view /*piece*/) { FAIL() << "it began"; };
  EXPECT_FAILS(program.Generate("a", {.max_new_tokens = 129, .on_text = never}), "at 129 tokens");
  EXPECT_EQ(program.Generate("a", {128}), Sample().Generate("a", {128}));
  EXPECT_FAILS(Sample({.max_batch = 0}), "must be at least 1");
  // A program of the first release has a copied cache.
  const Program old =
      OrThrow(Program::Load("tests/testdata/program_v1/inference", {.cache_bytes = 1}));
  EXPECT_FAILS(old.Generate("ab"), "the cache is too small");
}

TEST(Serving, SettingsThatCannotTakeEffectAreRefused) {
  const Program program = Sample();
  EXPECT_FAILS(program.Generate("a", {.temperature = 1, .num_beams = 2}), "does not sample");
  EXPECT_FAILS(program.Generate("a", {.length_penalty = 2}), "without num_beams");
  EXPECT_FAILS(program.Generate("a", {.min_p = 0.1}), "greedy");
  EXPECT_FAILS(program.Generate("a", {.stop = {""}}), "cannot be empty");
  EXPECT_FAILS(program.Generate("a", {.repetition_penalty = 0}), "repetition_penalty");
  EXPECT_FAILS(program.Generate("a", {.min_new_tokens = 51}), "may have only 50");
  EXPECT_FAILS(program.Generate("abc", {.max_new_tokens = 0, .max_length = 3}), "max_length is 3");
  EXPECT_EQ(program.Generate("abc", {.max_length = 3}), program.Generate("abc"));
  EXPECT_FAILS(program.Generate("a", {.max_new_tokens = 300, .no_repeat_ngram_size = 1}),
               "rule out every token");
}

// Every later release must pass this on the same files.
TEST(Serving, AQuantizedProgramOfVersion2StillRuns) {
  const Json expected = Json::ParseFile("tests/testdata/program_v2/expected.json");
  EXPECT_EQ(Sample().Generate(expected["prompt"].AsString(), {40}), expected["text"].AsString());
}

}  // namespace
}  // namespace lockstep
