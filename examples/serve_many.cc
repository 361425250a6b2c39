// Continues each prompt on a thread of its own, up to the end of a line or 80 characters. The
// requests share one batch, and each gets the text that it would get alone.
//
//   serve_many PROGRAM PROMPT...
#include <future>
#include <iostream>

#include "lockstep_runtime.h"

namespace ls = lockstep;

int main(int argc, char** argv) try {
  ls::Require(argc >= 3, "usage: serve_many PROGRAM PROMPT...");
  const ls::Program program =
      ls::OrThrow(ls::Program::Load(argv[1], {.max_batch = 8, .cache_bytes = 1 << 30}));
  const auto answer = [&](const std::string& prompt) {
    size_t length = 0;
    ls::GenerateOptions options = program.ConfiguredOptions();
    options.max_new_tokens = 200;
    options.stop = {"\n"};
    options.on_token = [&](int32_t /*token*/, std::string_view piece) {
      length += piece.size();
      return length < 80;  // A server would send the piece, and go on while its client listens.
    };
    return prompt + program.Generate(prompt, options);
  };
  std::vector<std::future<std::string>> answers;
  for (int i = 2; i < argc; ++i) answers.push_back(std::async(std::launch::async, answer, argv[i]));
  for (std::future<std::string>& text : answers) std::cout << text.get() << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
