// Generates from the model that a command has loaded, as its flags say.
#pragma once

#include <functional>
#include <map>
#include <string_view>

#include "generation/generator.h"
#include "models/hf/source.h"
#include "trainer/setup/setup.h"

namespace lockstep::trainer {

// Unset where generation takes a copied cache: on a GPU, and for a user's own model.
std::optional<PageShape> PagesOf(const Options& options, const models::Network& model);

class Writer {
 public:
  Writer(const Options& options, const models::LoadedModel& loaded, const Limits& limits,
         bool has_encoder, std::optional<Tokenizer> tokenizer);
  Writer(const Setup& setup, const models::LoadedModel& loaded)
      : Writer(setup.options(), loaded, setup.context().limits,
               setup.task().head() == models::Head::kSeq2Seq, setup.context().tokenizer) {}

  // `usual_length` is max_new_tokens, unless the user has asked for another.
  Request RequestFor(std::vector<int32_t> prompt, int64_t usual_length);

  Generator& generator() { return generator_; }

  // Runs one request, and gives `on_text` each piece of its text as it comes. A token's text may
  // depend on those `before` it.
  std::shared_ptr<const Search> Stream(Request request, std::vector<int32_t> before,
                                       const std::function<void(std::string_view)>& on_text);

 private:
  const Options& options_;
  const Json config_;
  const Json generation_config_;
  const std::optional<Tokenizer> tokenizer_;
  std::map<int64_t, GenerateOptions> settings_;  // By their usual length.
  Generator generator_;
};

}  // namespace lockstep::trainer
