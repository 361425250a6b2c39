#include "generation/generator.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/math/portable_math.h"
#include "core/math/random.h"
#include "core/memory/buffer.h"
#include "distributed/host.h"
#include "generation/kv_cache.h"

namespace lockstep {

int32_t ChooseToken(std::span<const float> logits, const Sampling& sampling, double draw) {
  Require(std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); }),
          "the model's logits are not finite; its weights may be damaged, or if it was compiled "
          "with --fp16, it may need --bf16");
  if (sampling.temperature == 0)
    return static_cast<int32_t>(std::ranges::max_element(logits) - logits.begin());
  std::vector<int32_t> order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  const int64_t kept =
      sampling.top_k > 0 ? std::min(sampling.top_k, std::ssize(order)) : std::ssize(order);
  std::ranges::partial_sort(order, order.begin() + kept, {},
                            [&](int32_t id) { return std::pair(-logits[id], id); });
  std::vector<double> cumulative(kept);
  double total = 0;
  for (int64_t i = 0; i < kept; ++i) {
    cumulative[i] = total +=
        portable::Exp((logits[order[i]] - logits[order[0]]) / sampling.temperature);
  }
  const auto last = std::ranges::lower_bound(cumulative, sampling.top_p * total);
  return order[std::upper_bound(cumulative.begin(), last, draw * *last) - cumulative.begin()];
}

std::string TextAfter(const Tokenizer& tokenizer, const std::vector<int32_t>& prompt,
                      const std::vector<int32_t>& generated) {
  return tokenizer.DecodeAfter(prompt, generated);
}

Generator::Generator(SteppedModel model, uint64_t seed)
    : model_(std::move(model)), key_(FoldKey(seed, "sampling")) {}

std::vector<std::string> Generator::CacheLengths(std::string_view output) {
  if (output.starts_with(kGrowingCache)) return {"batch", "past"};
  if (output.starts_with(kFixedCache)) return {"batch", "seq"};
  return {};
}

std::vector<int32_t> Generator::ConfiguredIds(const char* key) const {
  const Json& value =
      (model_.generation_config[key].is_null() ? model_.config : model_.generation_config)[key];
  Ids ids;
  if (value.is_null()) return ids;
  for (const Json& item : value.Is<Json::Array>() ? value.AsArray() : Json::Array{value}) {
    const int64_t id = WithContext(key, [&] { return item.AsInt(); });
    if (id >= 0 && id < model_.limits.vocabulary) ids.push_back(static_cast<int32_t>(id));
  }
  return ids;
}

bool Generator::Ends(int32_t token) const {
  return std::ranges::count(ConfiguredIds("eos_token_id"), token) != 0;
}

Generator::Ids Generator::Step(Feed& feed, const std::vector<Ids>& tokens,
                               const Sampling& sampling) {
  feed.AddPadded("decoder_input_ids", tokens, WidthOf(tokens), 0, "fresh");
  const TensorMap outputs = model_.step(feed);
  for (const auto& [name, tensor] : outputs) {
    if (const auto lengths = CacheLengths(name); !lengths.empty()) feed.Add(name, tensor, lengths);
  }
  const std::vector<float> logits = outputs.at("logits").ToFloats();
  const size_t width = logits.size() / tokens.size();
  Ids chosen;
  for (size_t row = 0; row < tokens.size(); ++row) {
    chosen.push_back(ChooseToken(std::span(logits).subspan(row * width, width), sampling,
                                 UniformAt(key_, draws_++)));
  }
  return chosen;
}

std::vector<Generator::Ids> Generator::Translate(Feed source, const Decoding& decoding) {
  const int64_t rows = source.tensors.at("input_ids").dim(0).value();
  const Ids start = ConfiguredIds("decoder_start_token_id");
  Require(start.size() == 1, "the model has no decoder_start_token_id in its vocabulary");
  std::vector<Ids> latest(rows, start);
  std::vector<Ids> generated(rows);
  std::vector<bool> ended(rows);
  for (int64_t step = 0; step < decoding.max_new_tokens; ++step) {
    int64_t open = std::ranges::count(ended, false);
    if (model_.sharded)
      distributed::SumOverRanks({&open, 1}, "generating", distributed::Axis::kData);
    if (open == 0) break;
    const Ids chosen = Step(source, latest, decoding.sampling);
    for (int64_t row = 0; row < rows; ++row) {
      latest[row] = {chosen[row]};
      ended[row] = ended[row] || Ends(chosen[row]);
      if (!ended[row]) generated[row].push_back(chosen[row]);
    }
    if (decoding.on_token) decoding.on_token(generated[0]);
  }
  return generated;
}

Generator::Ids Generator::Continue(Ids prompt, const Decoding& decoding, Past* past) {
  if (prompt.empty()) prompt = ConfiguredIds("bos_token_id");
  Require(!prompt.empty(), "the prompt is empty, and the model has no token to begin with");
  Require(std::ssize(prompt) <= model_.limits.positions, "the prompt has ", prompt.size(),
          " tokens, and the model takes at most ", model_.limits.positions);
  Ids generated;
  Past own;
  Past& seen = past != nullptr ? *past : own;
  const auto parting = std::ranges::mismatch(seen.ids, prompt);
  if (parting.in1 != seen.ids.end() || parting.in2 == prompt.end()) seen = {};
  Ids unseen(prompt.begin() + std::ssize(seen.ids), prompt.end());
  while (std::ssize(generated) < decoding.max_new_tokens) {
    if (std::ssize(seen.ids) == model_.limits.positions) {
      // Cached keys depend on their positions, so the cache restarts, with room to grow.
      unseen.assign(prompt.end() - CeilDiv(std::ssize(seen.ids) * 3, 4), prompt.end());
      seen = {};
    }
    seen.ids.insert(seen.ids.end(), unseen.begin(), unseen.end());
    unseen = Step(seen.cache, {unseen}, decoding.sampling);
    if (Ends(unseen[0]) || std::ranges::count(decoding.more_ends, unseen[0]) != 0) break;
    prompt.push_back(unseen[0]);
    generated.push_back(unseen[0]);
    if (decoding.on_token) decoding.on_token(generated);
  }
  return generated;
}

std::string Generator::Write(const Tokenizer& tokenizer, const std::string& prompt, bool translates,
                             Decoding decoding,
                             const std::function<void(std::string_view)>& on_text) {
  const Ids ids = WithContext("the prompt",
                              [&] { return tokenizer.Assemble(tokenizer.Encode(prompt), {}).ids; });
  model_.limits.CheckTokens(ids);
  // A token may end inside a character, so the whole text is decoded again after each.
  size_t given = 0;
  const auto decode = [&](const Ids& generated, bool finished) {
    std::string text = tokenizer.DecodeAfter(translates ? Ids() : ids, generated, finished);
    if (on_text && text.size() > given) on_text(text.substr(std::exchange(given, text.size())));
    return text;
  };
  if (on_text) decoding.on_token = [&](const Ids& so_far) { decode(so_far, false); };
  if (!translates) return decode(Continue(ids, decoding), true);
  Feed source;
  source.AddEncoderInputs({ids}, nullptr);
  return decode(Translate(std::move(source), decoding)[0], true);
}

}  // namespace lockstep
