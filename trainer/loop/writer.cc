#include "trainer/loop/writer.h"

#include "generation/text.h"
#include "io/progress.h"
#include "serving/folder.h"
#include "trainer/config/generation_keys.h"
#include "trainer/loop/inference.h"

namespace lockstep::trainer {
namespace {

Generator GeneratorOf(const Options& options, const models::LoadedModel& loaded,
                      const Limits& limits, bool has_encoder,
                      const std::optional<Tokenizer>& tokenizer) {
  const std::optional<PageShape> pages = PagesOf(options, *loaded.model);
  const std::shared_ptr<Runner> runner =
      MakeCheckedRunner(options, GenerateWork(*loaded.model, pages.has_value()));
  return {{[runner](const Feed& feed) { return runner->Run(feed); }, pages, 0, has_encoder,
           loaded.config, loaded.generation_config, limits, tokenizer, options.SpreadsWeights()},
          {.batch = pages ? options.loop.per_device_eval_batch_size : 1,
           .converses = options.command == kChat}};
}

}  // namespace

std::optional<PageShape> PagesOf(const Options& options, const models::Network& model) {
  if (options.stored) {
    const Json& stored = options.stored->manifest()["model"][kPagesKey];
    return stored.is_null() ? std::nullopt : std::optional(PageShape::FromJson(stored));
  }
  std::optional<PageShape> pages = model.Pages();
  if (!pages || options.execution.device != "cpu") return std::nullopt;
  // Every tensor rank holds a lone key head whole.
  pages->heads = std::max<int64_t>(1, pages->heads / options.layout.tensor_parallel_degree);
  return pages;
}

Writer::Writer(const Options& options, const models::LoadedModel& loaded, const Limits& limits,
               bool has_encoder, std::optional<Tokenizer> tokenizer)
    : options_(options),
      config_(loaded.config),
      generation_config_(loaded.generation_config),
      tokenizer_(std::move(tokenizer)),
      generator_(GeneratorOf(options, loaded, limits, has_encoder, tokenizer_)) {}

Request Writer::RequestFor(std::vector<int32_t> prompt, int64_t usual_length) {
  // Told once, and only by a command that comes to generate.
  if (settings_.empty()) {
    const std::string note = UnappliedGenerationKeys(options_, config_, generation_config_);
    if (!note.empty()) Note(note);
  }
  if (!settings_.contains(usual_length))
    settings_[usual_length] =
        GenerateOptionsOf(options_, config_, generation_config_, usual_length);
  return {std::move(prompt), settings_.at(usual_length)};
}

std::shared_ptr<const Search> Writer::Stream(Request request, std::vector<int32_t> before,
                                             const std::function<void(std::string_view)>& on_text) {
  TextStream text(tokenizer_.value(), std::move(before), on_text);
  const std::shared_ptr<Search> search = generator_.Prepare(std::move(request));
  generator_.Add(search);
  for (size_t given = 0; !generator_.idle();) {
    generator_.Step();
    while (given < search->generated().size()) text.Add(search->generated()[given++]);
  }
  if (search->failure()) std::rethrow_exception(search->failure());
  text.Finish();
  return search;
}

}  // namespace lockstep::trainer
