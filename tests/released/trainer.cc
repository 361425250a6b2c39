// A small text classifier. With lockstep_trainer, this file is a whole `lockstep` program.
#include "lockstep_trainer.h"

namespace {

namespace ls = lockstep;
namespace nn = lockstep::nn;

class Block : public nn::Module {
 public:
  Block(const nn::Place& place, int64_t width)
      : Module(place),
        norm_(Child("norm"), width),
        up_(Child("up"), width, 4 * width),
        down_(Child("down"), 4 * width, width) {}

  ls::Tensor operator()(const ls::Tensor& x) const {
    // --recompute repeats what is inside AsBlock.
    return AsBlock([&] { return x + dropout_(down_(ls::Gelu(up_(norm_(x))))); });
  }

 private:
  nn::LayerNorm norm_;
  nn::Linear up_;
  nn::Linear down_;
  nn::Dropout dropout_{Child("dropout"), 0.1};
};

class BagOfTokens : public ls::Model {
 public:
  BagOfTokens(const nn::Place& place, const ls::ModelConfig& config)
      : Model(place),
        width_(config.Size("width", 32)),
        tokens_(Child("tokens"), config.Size("vocab_size", 256), width_),
        head_(Child("head"), width_, config.Labels()) {
    for (int64_t i = 0; i < config.Size("blocks", 2); ++i)
      blocks_.emplace_back(Child("blocks." + std::to_string(i)), width_);
  }

  ls::TensorMap Forward(const ls::TensorMap& batch) const override {
    ls::Tensor x = tokens_(batch.at("input_ids"));
    for (const Block& block : blocks_) x = block(x);
    const ls::Tensor real = ls::Unsqueeze(batch.at("attention_mask"), -1);
    return {{"logits", head_(ls::Max(ls::Where(real, x, -1e4), {1}))}};
  }

 private:
  int64_t width_;
  nn::Embedding tokens_;
  nn::Linear head_;
  std::vector<Block> blocks_;
};

}  // namespace

ls::TrainerSpec lockstep::MakeTrainerSpec() {
  TrainerSpec spec;
  spec.name = "bag_of_tokens";
  spec.task = "classification";
  spec.model = [](const nn::Place& place, const ModelConfig& config) {
    return std::make_unique<BagOfTokens>(place, config);
  };
  // Only for --tensor_parallel_degree: the axis along which each weight is cut.
  spec.sharding = [](const ModelConfig&) {
    return nn::ShardingPlan{{"up.weight", 0}, {"up.bias", 0}, {"down.weight", 1}};
  };
  return spec;
}
