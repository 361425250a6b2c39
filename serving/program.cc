#include "serving/program.h"

#include <unistd.h>

#include <list>
#include <mutex>

#include "absl/cleanup/cleanup.h"
#include "core/status.h"
#include "generation/settings.h"
#include "generation/text.h"
#include "serving/folder.h"
#include "serving/service.h"
#include "static/exec/executor.h"

namespace lockstep {
namespace {

// Each call takes an idle executor, or makes one, so threads share the weights and nothing else.
class SharedFunction {
 public:
  SharedFunction(ir::StaticProgram program, const TensorMap& state)
      : program_(std::move(program)), state_(state) {
    idle_.emplace_back(program_, state_);
  }

  const InputTypes& inputs() const { return inputs_; }
  bool writes() const { return writes_; }

  TensorMap Run(const TensorMap& inputs) {
    if (writes_) return idle_.front().Run(inputs);
    std::list<ir::Executor> own;
    if (const std::scoped_lock lock(mutex_); !idle_.empty())
      own.splice(own.begin(), idle_, idle_.begin());
    if (own.empty()) own.emplace_back(program_, state_);
    const absl::Cleanup give_back = [&] {
      const std::scoped_lock lock(mutex_);
      idle_.splice(idle_.begin(), own);
    };
    TensorMap outputs = own.front().Run(inputs);
    // An output that is a weight would let the caller write to the mapped file.
    for (auto& [name, output] : outputs) {
      if (StorageOf(output).borrowed()) output = Tensor::FromBytes(output.type(), output.bytes());
    }
    return outputs;
  }

 private:
  const ir::StaticProgram program_;
  const TensorMap& state_;
  const InputTypes inputs_ = program_.Inputs();
  const bool writes_ = program_.WritesState();
  std::mutex mutex_;
  std::list<ir::Executor> idle_;
};

// For a copied cache, by the entries that a later step takes.
int64_t BytesPerToken(const InputTypes& inputs) {
  int64_t bytes = 0;
  for (const auto& [name, type] : inputs) {
    if (!name.starts_with(kGrowingCache) || type.rank() < 2) continue;
    bytes += TensorType{type.dtype, Shape(type.shape.begin() + 2, type.shape.end())}.bytes();
  }
  return bytes;
}

}  // namespace

struct Program::Loaded {
  Loaded(const std::string& path, const ServingLimits& serving_limits)
      : folder(path), tokenizer(folder.LoadTokenizer()), limits(serving_limits) {
    Require(folder.kind() != "training", path,
            " is a training program; run it with `lockstep train --program`");
    ir::StaticProgram program = std::move(folder.Function("forward")[0]);
    state = folder.Tensors(program.WritesState());
    forward.emplace(std::move(program), state);
    if (Has("classify")) classify.emplace(std::move(folder.Function("classify")[0]), state);
    Require(!classify || !classify->writes(), path, " has a classifier that writes its weights");
    if (Has(StepFunctionName(model.Has(kPagesKey)))) LoadGeneration();
  }

  Loaded(const Loaded&) = delete;
  Loaded& operator=(const Loaded&) = delete;
  ~Loaded() { LeaveParentsService(); }

  bool Has(const std::string& function) const {
    return std::ranges::count(folder.FunctionNames(), function) != 0;
  }

  void LoadGeneration() {
    for (ir::StaticProgram& step : folder.Function(StepFunctionName(model.Has(kPagesKey)))) {
      Require(!step.WritesState(), folder.path(), " has a generation step that writes its weights");
      steps.emplace_back(std::move(step), state);
    }
    config = ReadJson("config.json");
    generation_config = ReadJson("generation_config.json");
  }

  Generator MakeGenerator() {
    const std::optional<PageShape> pages =
        model.Has(kPagesKey) ? std::optional(PageShape::FromJson(model[kPagesKey])) : std::nullopt;
    return {
        {std::bind_front(&Loaded::Step, this), pages, BytesPerToken(steps.back().inputs()),
         has_encoder(), config, generation_config, Limits::FromJson(model["limits"]), tokenizer},
        {limits.max_batch, limits.cache_bytes}};
  }

  bool has_encoder() const { return model["task"] == Json("seq2seq"); }

  void RequireGeneration() const {
    Require(!steps.empty(), folder.path(), " does not generate text");
  }

  // After a fork the service's thread is gone, so it can be neither used nor ended.
  void LeaveParentsService() {
    if (std::exchange(process, getpid()) != getpid()) std::ignore = service.release();
  }

  Service& OwnService() {
    RequireGeneration();
    const std::scoped_lock lock(service_mutex);
    LeaveParentsService();
    if (!service) service = std::make_unique<Service>(MakeGenerator(), limits.max_requests);
    return *service;
  }

  Json ReadJson(const std::string& name) const {
    const std::optional<std::string> path = folder.Find(name);
    return path ? Json::ParseFile(*path) : Json();
  }

  const Tokenizer& RequireTokenizer() const {
    Require(tokenizer.has_value(), folder.path(),
            " has no tokenizer; compile it with --tokenizer_name");
    return *tokenizer;
  }

  TensorMap Step(const Feed& feed) {
    const auto found = std::ranges::find(steps, feed.types, &SharedFunction::inputs);
    Require(found != steps.end(), folder.path(), " has no generation step for these inputs");
    return found->Run(feed.tensors);
  }

  const ProgramFolder folder;
  const Json& model = folder.manifest()["model"];
  const std::optional<Tokenizer> tokenizer;
  const ServingLimits limits;
  Json config;
  Json generation_config;
  TensorMap state;
  std::optional<SharedFunction> forward;
  std::optional<SharedFunction> classify;  // The same, on rows without padding.
  std::list<SharedFunction> steps;
  std::mutex service_mutex;
  pid_t process = getpid();
  std::unique_ptr<Service> service;  // Last, so that its thread ends first.
};

absl::StatusOr<Program> Program::Load(const std::string& folder) { return Load(folder, {}); }

absl::StatusOr<Program> Program::Load(const std::string& folder, const ServingLimits& limits) {
  return CatchErrors([&] {
    Require(limits.max_batch >= 1 && limits.max_requests >= 1 && limits.cache_bytes >= 0,
            "max_batch and max_requests must be at least 1, and cache_bytes at least 0");
    return Program(std::make_shared<Loaded>(folder, limits));
  });
}

TensorMap Program::operator()(const TensorMap& inputs) const {
  return loaded_->forward->Run(inputs);
}

InputTypes Program::inputs() const { return loaded_->forward->inputs(); }

TensorMap Program::State() const {
  Require(loaded_->forward->writes(),
          "this program only reads its weights, so they have been folded into it");
  return loaded_->state;
}

std::vector<Prediction> Program::Classify(const std::vector<Text>& texts) const {
  const Json& model = loaded_->model;
  Require(model.Has("labels"), loaded_->folder.path(), " is not a classifier or a regression");
  const Tokenizer& tokenizer = loaded_->RequireTokenizer();
  if (texts.empty()) return {};
  const Limits limits = Limits::FromJson(model["limits"]);
  std::vector<Tokenizer::Ids> ids;
  std::vector<Tokenizer::Ids> type_ids;
  for (const Text& text : texts) {
    Require(text.second || !model.Bool("takes_pairs", false), "text ", ids.size(),
            " has no second part, and the model was trained on pairs");
    Encoding encoding = WithContext(absl::StrCat("text ", ids.size()), [&] {
      return tokenizer.Assemble(
          tokenizer.Encode(text.first),
          text.second ? std::optional(tokenizer.Encode(*text.second)) : std::nullopt,
          model["max_length"].AsInt());
    });
    Require(!encoding.ids.empty(), "text ", ids.size(), " is empty");
    ids.push_back(std::move(encoding.ids));
    type_ids.push_back(limits.token_types > 1 ? std::move(encoding.type_ids) : Tokenizer::Ids());
  }
  SharedFunction& function = loaded_->classify ? *loaded_->classify : *loaded_->forward;
  Feed feed;
  if (loaded_->classify) {
    std::vector<int64_t> lengths;
    for (const Tokenizer::Ids& row : ids) lengths.push_back(std::ssize(row));
    const StackNames names = FirstStack();
    feed.AddPlaces(names, lengths);
    feed.AddEndToEnd("input_ids", ids, lengths, 0, names.tokens);
    feed.AddEndToEnd("token_type_ids", type_ids, lengths, 0, names.tokens);
    if (limits.placeless >= 0)
      feed.AddEndToEnd("position_ids", limits.PositionsOf(ids), lengths, 0, names.tokens);
  } else {
    feed.AddEncoderInputs(ids, &type_ids);
  }
  std::erase_if(feed.tensors,
                [&](const auto& input) { return !function.inputs().contains(input.first); });
  const std::vector<float> logits = function.Run(feed.tensors).at("logits").ToFloats();
  const Json::Array& labels = model["labels"].AsArray();
  const auto width = std::max<int64_t>(1, std::ssize(labels));
  Require(logits.size() == texts.size() * width, "the program's logits do not fit its labels");
  const bool picks_one = !labels.empty() && !model.Bool("multi_label", false);
  std::vector<Prediction> predictions;
  for (auto row = logits.begin(); row != logits.end(); row += width) {
    predictions.push_back(
        {picks_one ? labels[std::max_element(row, row + width) - row].AsString() : "",
         {row, row + width}});
  }
  return predictions;
}

std::string Program::Generate(const std::string& prompt, const GenerateOptions& options) const {
  Service& service = loaded_->OwnService();
  const Tokenizer& tokenizer = loaded_->RequireTokenizer();
  const std::string prefix = loaded_->folder.manifest()["flags"].String(
      "source_prefix", loaded_->model.String("source_prefix", ""));
  const Tokenizer::Ids ids = WithContext(
      "the prompt", [&] { return tokenizer.Assemble(tokenizer.Encode(prefix + prompt), {}).ids; });
  TextStream text(tokenizer, loaded_->has_encoder() ? Tokenizer::Ids() : ids, options.on_text);
  const bool ended =
      service.Generate({ids, options}, options.on_text || options.on_token, [&](int32_t token) {
        const std::string piece = text.Add(token);
        return !options.on_token || options.on_token(token, piece);
      });
  if (const std::string rest = ended ? text.Finish() : ""; !rest.empty() && options.on_token)
    options.on_token(-1, rest);
  return text.text();
}

GenerateOptions Program::ConfiguredOptions() const {
  loaded_->RequireGeneration();
  const Json& file = SettingsFile(loaded_->config, loaded_->generation_config);
  return lockstep::ConfiguredOptions(file, SearchKind::Of(file), GenerateOptions().max_new_tokens);
}

}  // namespace lockstep
