// python/examples/gpt.py in C++. It takes a compiled step for each line of standard input, and
// prints its seconds.
//
//   gpt_twin WEIGHTS                     trains its own model
//   gpt_twin WEIGHTS PROGRAM STEPS_DONE  goes on with a step that Python saved
#include <chrono>
#include <iostream>

#include "lockstep.h"

namespace {

namespace ls = lockstep;
namespace nn = lockstep::nn;

constexpr int64_t kVocabulary = 64;
constexpr int64_t kLength = 64;
constexpr int64_t kWidth = 128;
constexpr int64_t kHeads = 4;
constexpr int64_t kLayers = 4;
constexpr int64_t kRows = 4;
constexpr int64_t kMicroBatches = 2;
constexpr uint64_t kSeed = 7;

class Block : public nn::Module {
 public:
  explicit Block(const nn::Place& place) : Module(place) {}

  ls::Tensor operator()(const ls::Tensor& x) const {
    const ls::ModuleScope scope = Enter();
    ls::Tensors parts = ls::Split(qkv_(norm1_(x)), -1, {kWidth, kWidth, kWidth});
    for (ls::Tensor& part : parts)
      part = ls::Reshape(part, {x.dim(0), x.dim(1), kHeads, kWidth / kHeads});
    const ls::Tensor mixed = ls::Attention(parts[0], parts[1], parts[2], {.causal = true});
    const ls::Tensor y = x + dropout_(mix_(ls::Reshape(mixed, x.shape())));
    return y + dropout_(down_(ls::Gelu(up_(norm2_(y)))));
  }

 private:
  nn::LayerNorm norm1_{Child("norm1"), kWidth};
  nn::Linear qkv_{Child("qkv"), kWidth, 3 * kWidth};
  nn::Linear mix_{Child("mix"), kWidth, kWidth};
  nn::LayerNorm norm2_{Child("norm2"), kWidth};
  nn::Linear up_{Child("up"), kWidth, 4 * kWidth};
  nn::Linear down_{Child("down"), 4 * kWidth, kWidth};
  nn::Dropout dropout_{Child("dropout"), 0.1};
};

class Gpt : public nn::Module {
 public:
  explicit Gpt(const nn::Place& place) : Module(place) {}

  ls::Tensor operator()(const ls::Tensor& ids) const {
    ls::Tensor x = tokens_(ids);
    x = x + ls::Slice(positions_, 0, 0, ids.dim(1));
    for (const Block& block : blocks_) x = block(x);
    return ls::Linear(norm_(x), tokens_.weight());
  }

 private:
  std::vector<Block> MakeBlocks() const {
    std::vector<Block> blocks;
    for (int i = 0; i < kLayers; ++i) blocks.emplace_back(Child(absl::StrCat("blocks.", i)));
    return blocks;
  }

  nn::Embedding tokens_{Child("tokens"), kVocabulary, kWidth, nn::Normal(0.02)};
  ls::Tensor positions_ = AddParameter("positions", {kLength, kWidth}, nn::Normal(0.02));
  std::vector<Block> blocks_ = MakeBlocks();
  nn::LayerNorm norm_{Child("norm"), kWidth};
};

ls::TensorMap MicroBatch(int64_t number) {
  std::vector<int64_t> ids;
  for (int64_t row = number * kRows; row < (number + 1) * kRows; ++row) {
    for (int64_t i = 0; i <= kLength; ++i) ids.push_back((row + i * (1 + row % 3)) % kVocabulary);
  }
  return {{"ids", ls::Tensor::FromInts({kRows, kLength + 1}, ids)}};
}

void StepForEachLine(const ls::TensorFunction& run, int64_t done) {
  ls::StepCounter steps(kSeed, done);
  for (std::string line; std::getline(std::cin, line);) {
    std::vector<ls::TensorMap> batches;
    for (int64_t i = 0; i < kMicroBatches; ++i)
      batches.push_back(MicroBatch(steps.done() * kMicroBatches + i));
    const auto start = std::chrono::steady_clock::now();
    ls::StepScope step(steps, kMicroBatches);
    for (int64_t i = 0; i < kMicroBatches; ++i) {
      step.BeginMicroBatch(i);
      run(batches[i]).at("output").item();
    }
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    std::cout << time.count() << '\n' << std::flush;
  }
}

}  // namespace

int main(int argc, char** argv) try {
  ls::Require(argc == 2 || argc == 4, "usage: gpt_twin WEIGHTS [PROGRAM STEPS_DONE]");
  const Gpt model(nn::Root(kSeed));
  nn::Parallelize(model);
  ls::Tensors weights = model.Parameters();
  nn::AdamW optimizer(weights, {.learning_rate = 3e-3,
                                .schedule = nn::ConstantSchedule(5),
                                .weight_decay = 0.01,
                                .max_grad_norm = 1});
  const auto whole_step = [&](const ls::TensorMap& batch) {
    const ls::Tensor& ids = batch.at("ids");
    const ls::Tensor logits = model(ls::Slice(ids, 1, 0, -1));
    const ls::Tensor loss = ls::Sum(ls::CrossEntropy(logits, ls::Slice(ids, 1, 1, ids.dim(1)))) /
                            double{kMicroBatches * kRows * kLength};
    ls::Backward(loss);
    optimizer.Step();
    return ls::TensorMap{{"output", loss}};
  };
  if (argc == 4) {
    const ls::Program program = ls::OrThrow(ls::Program::Load(argv[2]));
    for (ls::Tensor& weight : weights) weight = program.State().at(weight.name());
    StepForEachLine(program, std::stoll(argv[3]));
  } else {
    const ls::TensorType ids{ls::DType::kI64, {ls::Dim::Named("batch"), ls::Dim::Named("seq")}};
    StepForEachLine(
        ls::OrThrow(ls::Compile(whole_step, {{"ids", ids}}, {.micro_batches = kMicroBatches})), 0);
  }
  ls::OrThrow(ls::SaveWeights(argv[1], weights));
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
