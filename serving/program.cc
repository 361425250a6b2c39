#include "serving/program.h"

#include <cmath>
#include <list>
#include <mutex>

#include "absl/cleanup/cleanup.h"
#include "core/status.h"
#include "generation/generator.h"
#include "serving/folder.h"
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

}  // namespace

struct Program::Loaded {
  explicit Loaded(const std::string& path) : folder(path), tokenizer(folder.LoadTokenizer()) {
    Require(folder.kind() != "training", path,
            " is a training program; run it with `lockstep train --program`");
    ir::StaticProgram program = std::move(folder.Function("forward")[0]);
    state = folder.Tensors(program.WritesState());
    forward.emplace(std::move(program), state);
    if (std::ranges::count(folder.FunctionNames(), "generate") == 0) return;
    for (ir::StaticProgram& step : folder.Function("generate")) {
      Require(!step.WritesState(), path, " has a generation step that writes its weights");
      steps.emplace_back(std::move(step), state);
    }
    config = ReadJson("config.json");
    generation_config = ReadJson("generation_config.json");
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
  Json config;
  Json generation_config;
  TensorMap state;
  std::optional<SharedFunction> forward;
  std::list<SharedFunction> steps;
};

absl::StatusOr<Program> Program::Load(const std::string& folder) {
  return CatchErrors([&] { return Program(std::make_shared<Loaded>(folder)); });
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
  Feed feed;
  feed.AddEncoderInputs(ids, &type_ids);
  std::erase_if(feed.tensors, [&](const auto& input) {
    return !loaded_->forward->inputs().contains(input.first);
  });
  const std::vector<float> logits = (*this)(feed.tensors).at("logits").ToFloats();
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
  Require(!loaded_->steps.empty(), loaded_->folder.path(), " does not generate text");
  Require(options.max_new_tokens >= 1 && options.temperature >= 0 &&
              std::isfinite(options.temperature) && options.top_k >= 0 && options.top_p > 0 &&
              options.top_p <= 1,
          "max_new_tokens must be at least 1, temperature and top_k at least 0, and top_p above 0 "
          "and at most 1");
  Require(options.temperature > 0 || (options.top_k == 0 && options.top_p == 1),
          "top_k and top_p have no effect at a temperature of 0, which is greedy");
  Generator generator({std::bind_front(&Loaded::Step, loaded_.get()), loaded_->config,
                       loaded_->generation_config, Limits::FromJson(loaded_->model["limits"])},
                      options.seed);
  return generator.Write(
      loaded_->RequireTokenizer(),
      loaded_->folder.manifest()["flags"].String("source_prefix",
                                                 loaded_->model.String("source_prefix", "")) +
          prompt,
      loaded_->model["task"] == Json("seq2seq"),
      {options.max_new_tokens, {options.temperature, options.top_k, options.top_p}},
      options.on_text);
}

}  // namespace lockstep
