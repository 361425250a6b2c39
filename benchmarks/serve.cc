// Times calls of a compiled program through the runtime library, for inference.py and
// quantized_encoder.py.
//
//   serve FOLDER THREADS CALLS forward BATCH LENGTH
//   serve FOLDER THREADS CALLS generate PROMPT TOKENS
//   serve FOLDER THREADS CALLS classify FILE LINES
//
// It prints each call's seconds on one line, and then the last result.
#include <chrono>
#include <fstream>
#include <iostream>

#include "absl/strings/str_join.h"
#include "lockstep_runtime.h"

namespace ls = lockstep;

int main(int argc, char** argv) try {
  ls::Require(argc == 7, "see the top of serve.cc");
  const ls::Program program = ls::OrThrow(ls::Program::Load(argv[1]));
  ls::SetThreadCount(std::stoi(argv[2]));
  const int64_t count = std::stoi(argv[6]);

  std::function<std::string()> call = [&] { return program.Generate(argv[5], {count}); };
  if (std::string_view(argv[4]) == "forward") {
    const ls::Shape shape = {std::stoi(argv[5]), count};
    std::vector<int64_t> ids(ls::NumElements(shape).value());
    for (size_t i = 0; i < ids.size(); ++i) ids[i] = 1000 + static_cast<int64_t>(i);
    const ls::TensorMap inputs = {
        {"input_ids", ls::Tensor::FromInts(shape, ids)},
        {"token_type_ids", ls::Tensor::FromInts(shape, std::vector<int64_t>(ids.size()))},
        {"attention_mask",
         ls::Tensor::FromBytes({ls::DType::kBool, shape}, std::vector(ids.size(), std::byte{1}))}};
    call = [&program, inputs] {
      return absl::StrJoin(program(inputs).at("logits").ToFloats(), " ");
    };
  }
  if (std::string_view(argv[4]) == "classify") {
    std::vector<ls::Text> texts(count);
    std::ifstream file(argv[5]);
    for (ls::Text& text : texts) std::getline(file, text.first);
    call = [&program, texts] { return program.Classify(texts).back().label; };
  }
  std::string result;
  for (int left = std::stoi(argv[3]); left > 0; --left) {
    const auto start = std::chrono::steady_clock::now();
    result = call();
    std::cout << std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count()
              << ' ';
  }
  std::cout << '\n' << result;
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
