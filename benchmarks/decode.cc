// Times generation through the runtime library, for quantized_decoders.py.
//
//   decode FOLDER THREADS CALLS PROMPT_TOKENS NEW_TOKENS REQUESTS
//
// For each call of so many requests at once, it prints the seconds to the first request's first
// token, and from there to the last request's last.
//
//   decode bandwidth THREADS
//
// prints the best rate at which those threads read memory, in bytes a second.
#include <algorithm>
#include <chrono>
#include <iostream>
#include <thread>

#include "lockstep_runtime.h"

namespace ls = lockstep;

namespace {

double Now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// It loads one word of each cache line, from four streams on each thread.
double Bandwidth() {
  constexpr int64_t kWords = int64_t{1} << 27;
  const std::vector<int64_t> words(kWords, 1);
  const int64_t each = kWords / ls::ThreadCount() / 4;
  double best = 0;
  for (int round = 0; round < 10; ++round) {
    const double start = Now();
    ls::ParallelTasks(ls::ThreadCount(), [&](int64_t thread) {
      const int64_t* const own = words.data() + thread * 4 * each;
      int64_t sum = 0;
      for (int64_t i = 0; i < each; i += 8)
        sum += own[i] + own[i + each] + own[i + 2 * each] + own[i + 3 * each];
      ls::Require(sum > 0, "the memory was not read");
    });
    best = std::max(best, 8 * kWords / (Now() - start));
  }
  return best;
}

// Each word is one token. The first differs from call to call, so that no cache is reused.
std::string Prompt(int number, int tokens) {
  std::string prompt(1, static_cast<char>('!' + number % 94));
  for (int i = 1; i < tokens; ++i) prompt += " the";
  return prompt;
}

}  // namespace

int main(int argc, char** argv) try {
  ls::Require(argc == 3 || argc == 7, "see the top of decode.cc");
  ls::SetThreadCount(std::stoi(argv[2]));
  if (argc == 3) {
    std::cout << Bandwidth() << '\n';
    return 0;
  }
  const ls::Program program = ls::OrThrow(ls::Program::Load(argv[1]));
  const int tokens = std::stoi(argv[5]);
  const int requests = std::stoi(argv[6]);
  for (int call = 0; call < std::stoi(argv[3]); ++call) {
    std::vector<double> firsts(requests);
    const auto ask = [&](int request) {
      const auto note_first = [&](int32_t /*token*/, std::string_view /*piece*/) {
        if (firsts[request] == 0) firsts[request] = Now();
        return true;
      };
      program.Generate(
          Prompt(call * requests + request, std::stoi(argv[4])),
          {.max_new_tokens = tokens, .on_token = note_first, .min_new_tokens = tokens});
    };
    const double start = Now();
    {
      std::vector<std::jthread> threads;
      for (int request = 0; request < requests; ++request) threads.emplace_back(ask, request);
    }
    const double first = std::ranges::min(firsts);
    std::cout << first - start << ' ' << Now() - first << '\n';
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
