// Prints what Lockstep computes from a model's folder, for comparison with Transformers.
//
//   probe tokens MODEL    Reads a JSON list of one or two texts on each line. Prints ids, type ids
//                         and the decoded text.
//   probe file MODEL TXT  Prints the ids of a text file, as training reads it.
//   probe logits MODEL    Reads the model's inputs as a JSON object of lists of rows. Prints
//   logits.
#include <iostream>

#include "core/status.h"
#include "ops/ops.h"
#include "trainer/config/options.h"
#include "trainer/tasks/token_rows.h"

namespace lockstep {
namespace {

template <typename T>
Json ToJson(const std::vector<T>& values) {
  return Json::Array(values.begin(), values.end());
}

void PrintTokens(const Tokenizer& tokenizer) {
  for (std::string line; std::getline(std::cin, line);) {
    const Json::Array texts = Json::Parse(line).AsArray();
    std::optional<Tokenizer::Ids> second;
    if (texts.size() > 1) second = tokenizer.Encode(texts[1].AsString());
    const Encoding encoding = tokenizer.Assemble(tokenizer.Encode(texts.at(0).AsString()), second);
    std::cout << Json(Json::Array{ToJson(encoding.ids), ToJson(encoding.type_ids),
                                  tokenizer.Decode(encoding.ids)})
                     .ToString()
              << '\n';
  }
}

void PrintFile(const Tokenizer& tokenizer, const std::string& path) {
  const trainer::Options options;
  Json all;
  trainer::TokenizeFile(
      {options.data, options.generation, *options.spec, {tokenizer.size()}, {}, tokenizer},
      DataFile(path, {}), [&](const Tokenizer::Ids& ids) {
        for (const int32_t id : ids) all.Append(id);
      });
  std::cout << all.ToString() << '\n';
}

void PrintLogits(const std::string& name) {
  models::ModelSource source(name, true);
  const models::LoadedModel loaded =
      source.Build(source.DefaultHead().value_or(models::Head::kMaskedLm), source.config(), 0);
  loaded.model->SetTraining(false);
  std::string line;
  std::getline(std::cin, line);
  const Json given = Json::Parse(line);
  TensorMap inputs;
  for (const auto& [input, rows] : given.AsObject()) {
    std::vector<int64_t> values;
    for (const Json& row : rows.AsArray()) {
      for (const Json& value : row.AsArray()) values.push_back(value.AsInt());
    }
    const int64_t count = std::ssize(rows.AsArray());
    const Tensor tensor = Tensor::FromInts({count, std::ssize(values) / count}, values);
    inputs[input] = input == "attention_mask" ? Cast(tensor, DType::kBool) : tensor;
  }
  const std::vector<float> logits = loaded.model->Forward(inputs).at("logits").ToFloats();
  std::cout << ToJson(std::vector<double>(logits.begin(), logits.end())).ToString() << '\n';
}

}  // namespace
}  // namespace lockstep

int main(int argc, char** argv) {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  const absl::Status status = lockstep::CatchErrors([&] {
    lockstep::Require(argc >= 3, "see the head of probe.cc for its usage");
    if (arguments[0] == "logits") return lockstep::PrintLogits(arguments[1]);
    const lockstep::Tokenizer tokenizer = lockstep::models::LoadTokenizer(arguments[1]);
    arguments[0] == "file" ? lockstep::PrintFile(tokenizer, arguments.back())
                           : lockstep::PrintTokens(tokenizer);
  });
  if (!status.ok()) std::cerr << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
