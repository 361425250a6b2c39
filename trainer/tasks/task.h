// A task: how files become examples, examples become batches, and a model's outputs become a loss.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "data/chat/chat_template.h"
#include "data/dataset.h"
#include "data/files/data_file.h"
#include "data/tokenizer/tokenizer.h"
#include "generation/feed.h"
#include "generation/limits.h"
#include "models/hf/source.h"
#include "trainer/config/flag_groups.h"

namespace lockstep {
struct TrainerSpec;
}  // namespace lockstep

namespace lockstep::trainer {

class Runner;
class Writer;

enum class Split : uint8_t { kTraining, kValidation, kTest };

// All that a task knows of a run. The layout, the precision and the optimizer are no part of it,
// so that they cannot change the examples.
struct TaskContext {
  const DataFlags& flags;
  const GenerationFlags& generation;
  const TrainerSpec& spec;
  Limits limits;
  Json config;  // The model's.
  std::optional<Tokenizer> tokenizer;
  int64_t max_length = 0;  // Of an example, in tokens.
  Dialect dialect;         // How the files are written.
  Command command = kTrain;
  bool fresh_weights = false;          // The model comes from --config_name.
  bool scores_generated_text = false;  // --predict_with_generate.
  bool names_text_column = false;      // --text_column was given.

  // Batches are [batch, length], for a user's own code or a program that was compiled so. Otherwise
  // their rows lie end to end.
  bool pads_rows = true;

  // These are set on first use, so that a template which is refused stops only those who need it.
  mutable std::optional<std::string> template_source;
  mutable std::optional<ChatTemplate> used_template;

  // Throws, naming the flag, if there is no tokenizer.
  const Tokenizer& RequireTokenizer() const;

  // The Jinja text of the tokenizer's chat template. Empty if it has none.
  const std::string& TemplateSource() const;
  bool HasChatTemplate() const { return !TemplateSource().empty(); }
  const ChatTemplate& RequireChatTemplate() const;

  // Throws if an id is outside the model's vocabulary.
  void CheckIds(std::span<const int32_t> ids) const;

  // The row's list of token ids under `column`. Labels may also be -100.
  std::vector<int32_t> ReadIds(const Row& row, std::string_view column, bool labels = false) const;
};

// The usual --max_new_tokens where the model answers, and so is meant to stop by itself.
inline constexpr int64_t kUsualAnswerLength = 512;

// Thrown for a text that gives no tokens. `predict` then leaves the row without an answer.
class EmptyText : public Error {
 public:
  EmptyText() : Error("the text is empty; fill it in, or remove the row") {}
};

struct Batch {
  Feed feed;
  std::map<std::string, int64_t> counts;  // How many labels each loss term has.
  int64_t tokens = 0;                     // Without padding.
};

// Named lists of numbers. Those of a set's batches are joined in order, whichever rank ran each.
using Tally = std::map<std::string, std::vector<double>>;

// The sum of one list. Zero for a list that is not there.
double Total(const Tally& tally, const std::string& name);

// The tensors' names, for a message.
std::string NamesIn(const TensorMap& tensors);

// The "logits" among a model's outputs. Throws if there are none.
const Tensor& Logits(const TensorMap& outputs);

// True if the row has "input_ids".
bool IsTokenized(const Row& row);

// The probability of the likeliest class.
float TopProbability(std::span<const float> logits);

// Gives a task's metrics over a validation set.
class Scorer {
 public:
  virtual ~Scorer() = default;
  virtual void Add(const std::vector<Example>& examples, const Batch& batch,
                   const TensorMap& outputs, Tally& tally) const = 0;

  // Adds to `metrics`, which already has "eval_loss".
  virtual void Finish(const Tally& tally, Json& metrics) const = 0;

  // Tables for people, in Markdown. May be empty.
  virtual std::string Report(const Tally& /*tally*/) const { return ""; }
};

// The outputs of Task::Forward that are loss terms begin with this.
inline constexpr std::string_view kLossPrefix = "loss/";

// Those that begin with this have a value for each label of a task with one loss term, and zero
// where there is none. Training and evaluation report their means.
inline constexpr std::string_view kMeanPrefix = "mean/";

class Task {
 public:
  explicit Task(const TaskContext& context) : context_(context) {}
  virtual ~Task() = default;

  virtual models::Head head() const = 0;

  // True if the loss compares the model with itself as training found it (ReferenceScores). Dropout
  // would blur that, so it is then off.
  virtual bool has_reference() const { return false; }

  // Describes the head in the model's configuration.
  virtual void Configure(Json& /*config*/) const {}

  // What the user should hear about the head, once the model is built. May be empty.
  virtual std::string NoteOnHead(bool /*is_new*/) const { return ""; }

  // All that Read depends on besides the file, the data flags, the tokenizer and the model.
  virtual Json ReadingKey() const { return {}; }

  // Sends the file's examples to `add`, and returns how many rows it truncated. A row of a test
  // file gives at most one example.
  virtual int64_t Read(DataFile& file, Split split, const ExampleSink& add) const = 0;

  // A split for validation takes the same share of each stratum.
  virtual int64_t Stratum(const Example& /*example*/) const { return 0; }

  // Comes before any batch of training, unless the run has no data. It may tell the user of them.
  virtual void Study(const Dataset& /*training*/) {}

  // Makes a batch, whose shape depends on these examples alone. `keys` has a random key for each.
  // An empty Example gives a row with no labels.
  virtual Batch Collate(const std::vector<Example>& examples,
                        std::span<const uint64_t> keys) const = 0;

  // For `tokenize`: the example as Collate gives it to the model under `key`, in the fields of a
  // tokenized row.
  virtual Json Show(const Example& example, uint64_t key) const;

  // For a micro-batch that has no examples: one that counts for nothing.
  virtual Example Filler(const Example& /*real*/) const { return {}; }

  // For compiling and planning without data: an example of the greatest length.
  virtual Example Longest() const { return {.ids = std::vector<int32_t>(context_.max_length)}; }

  // Runs the model, and gives each term's loss for each label, zero where there is none. Outside
  // training, also what the Scorer reads.
  virtual TensorMap Forward(const models::Network& model, const TensorMap& inputs) const = 0;

  // Null if the loss and the means are all the metrics.
  virtual std::unique_ptr<Scorer> MakeScorer(Writer& writer) const = 0;

  // A JSON object for each example, all with the same members. `forward` runs Forward.
  virtual Json::Array Predict(const std::vector<Example>& examples, const Batch& batch,
                              Runner& forward, Writer& writer) const = 0;

 protected:
  const TaskContext& context() const { return context_; }
  const DataFlags& flags() const { return context_.flags; }

  // The spec's loss in f32, which must have `shape`. Undefined if it has none.
  Tensor OwnLoss(const TensorMap& outputs, const TensorMap& inputs, const Shape& shape) const;

 private:
  const TaskContext& context_;
};

}  // namespace lockstep::trainer
