// Steps whose cache is new tensors each time. They serve GPUs, users' own models and programs of
// the first release. Rows run one at a time: on a GPU, a product's bits depend on its count of
// rows.
#include "generation/stepped_model.h"

namespace lockstep {
namespace {

Feed CopiedFeed(const Piece& piece) {
  Feed feed = piece.cache->entries;
  if (!piece.cache->source.empty()) feed.AddEncoderInputs({piece.cache->source}, nullptr);
  feed.AddPadded("decoder_input_ids", {{piece.tokens.begin(), piece.tokens.end()}},
                 std::ssize(piece.tokens), 0, "fresh");
  return feed;
}

class CopiedCache final : public SteppedModel {
 public:
  CopiedCache(StepFunction step, int64_t bytes_per_token)
      : step_(std::move(step)), bytes_per_token_(static_cast<double>(bytes_per_token)) {}

  bool batches() const override { return false; }

  Tensor Step(std::span<const Piece> pieces) override {
    RowCache& cache = *pieces[0].cache;
    const TensorMap outputs = step_(CopiedFeed(pieces[0]));
    for (const auto& [name, tensor] : outputs) {
      if (const auto lengths = CacheLengths(name); !lengths.empty())
        cache.entries.Add(name, tensor, lengths);
    }
    cache.length += std::ssize(pieces[0].tokens);
    return outputs.at("logits");
  }

  int64_t Reusable(const RowCache& cache, int64_t shared, int64_t /*row_length*/) const override {
    return shared == cache.length ? shared : 0;
  }

  double BytesFor(int64_t tokens) const override {
    return static_cast<double>(tokens) * bytes_per_token_;
  }

 private:
  StepFunction step_;
  double bytes_per_token_;
};

}  // namespace

std::unique_ptr<SteppedModel> WithCopiedCache(StepFunction step, int64_t bytes_per_token) {
  return std::make_unique<CopiedCache>(std::move(step), bytes_per_token);
}

InputTypes CopiedStepInputs(bool has_source) {
  const std::vector<int32_t> token = {0};
  RowCache cache{.source = has_source ? token : std::vector<int32_t>()};
  return CopiedFeed({&cache, token, 1}).types;
}

std::vector<std::string> CacheLengths(std::string_view output) {
  if (output.starts_with(kGrowingCache)) return {"batch", "past"};
  if (output.starts_with(kFixedCache)) return {"batch", "seq"};
  return {};
}

}  // namespace lockstep
