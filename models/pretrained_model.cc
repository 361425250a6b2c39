#include "models/pretrained_model.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "core/status.h"
#include "distributed/host.h"
#include "generation/feed.h"
#include "io/folder_lock.h"
#include "io/progress.h"
#include "io/staged_files.h"
#include "models/hf/sentence_files.h"
#include "models/hf/source.h"
#include "nn/adapter.h"

namespace lockstep::models {

struct PretrainedModel::Contents {
  const Tokenizer& RequireTokenizer() const {
    Require(tokenizer.has_value(), ErrorKind::kFailedPrecondition,
            "the model has no tokenizer; name one in PretrainedOptions::tokenizer");
    return *tokenizer;
  }

  Head head;
  Limits limits;
  std::optional<Tokenizer> tokenizer;
  LoadedModel loaded;
};

namespace {

void RequireEmpty(const std::string& folder) {
  for (const std::string& name : ListFolder(folder)) {
    Require(name == FolderLock::kFile || name == StagedFiles::kWorkFolder,
            ErrorKind::kFailedPrecondition, folder, " already has ", name,
            "; save the model to a new or empty folder");
  }
}

// Neither kind of folder may drop what was trained.
void RequireSavable(const LoadedModel& loaded) {
  if (!loaded.adapter) {
    return Require(nn::AdaptedLayers(*loaded.model).empty(), ErrorKind::kFailedPrecondition,
                   "to save a model as an adapter, add that with PretrainedOptions::lora");
  }
  for (const Tensor& weight : loaded.model->TrainableParameters()) {
    Require(std::ranges::count(loaded.adapter->weights, weight.name(), &Tensor::name) != 0,
            ErrorKind::kFailedPrecondition, "'", weight.name(),
            "' is not frozen, and the adapter does not hold it; name its module in "
            "LoraOptions::train_whole");
  }
}

// Runs `body` on rank 0 alone. If it fails there, all ranks throw, so that none is left waiting.
void OnRankZero(const std::string& what, const std::function<void()>& body) {
  const absl::Status status = distributed::IsRankZero() ? CatchErrors(body) : absl::OkStatus();
  distributed::Barrier(what);
  const std::string failure = distributed::GatherText(std::string(status.message()), what)[0];
  OrThrow(status);
  Require(failure.empty(), ErrorKind::kFailedPrecondition, failure);
}

}  // namespace

PretrainedModel::PretrainedModel(std::shared_ptr<const Contents> contents)
    : Module(*contents->loaded.model), contents_(std::move(contents)) {}

absl::StatusOr<PretrainedModel> PretrainedModel::Load(const std::string& name,
                                                      const PretrainedOptions& options) {
  return CatchErrors([&] {
    Require(!name.empty(), "a model's folder or hub name cannot be empty");
    ModelSource source(name, /*weights=*/true, /*own=*/{}, Reading::kLatest, options.base);
    if (options.lora) source.AddLora(*options.lora);
    const std::optional<Head> head = options.head ? options.head : source.DefaultHead();
    Require(head.has_value(), name,
            ": \"architectures\" names no head that Lockstep has; set PretrainedOptions::head");
    Json config = source.ConfigFor(*head);
    config.Erase(kSavedFlagsKey);  // The caller's loop reads the data in its own way.
    if (!options.labels.empty()) {
      Require(HasClasses(*head), "labels need Head::kClassifier or Head::kTokenClassifier");
      for (const std::string& label : options.labels)
        Require(std::ranges::count(options.labels, label) == 1, "two labels are '", label, "'");
      SetLabels(config, options.labels, /*regression=*/options.labels.size() == 1);
    }
    Contents contents{*head, source.limits(), source.LoadTokenizer(options.tokenizer),
                      source.Build(*head, std::move(config), options.seed)};
    if (distributed::IsRankZero()) NoteUnmatchedWeights(contents.loaded, /*with_fresh=*/true);
    if (distributed::IsRankZero() && contents.loaded.model->Balancing() > 0)
      Note(name + ": \"output_router_logits\" has no effect here; only the trainer adds that loss");
    return PretrainedModel(std::make_shared<Contents>(std::move(contents)));
  });
}

TensorMap PretrainedModel::operator()(const TensorMap& inputs) const {
  std::vector<std::string> known = {"input_ids"};
  if (contents_->head == Head::kSeq2Seq) known.emplace_back("decoder_input_ids");
  for (const std::string& name : known) {
    Require(inputs.contains(name) && inputs.at(name).rank() == 2, "the model needs '", name,
            "', as [batch, length]");
  }
  known.emplace_back("attention_mask");
  if (contents_->limits.token_types > 0) known.emplace_back("token_type_ids");
  for (const auto& [name, input] : inputs) {
    if (name == "labels" || std::ranges::count(known, name) != 0) continue;
    Fail("the model does not read '", name, "'; it takes ", absl::StrJoin(known, ", "));
  }
  return contents_->loaded.model->Forward(inputs);
}

TensorMap PretrainedModel::Encode(const std::vector<Text>& texts, int64_t max_length) const {
  const Tokenizer& tokenizer = contents_->RequireTokenizer();
  const Limits& limits = contents_->limits;
  Require(!texts.empty(), "there are no texts to encode");
  Require(max_length <= limits.positions, "a length of ", max_length, " is more than the model's ",
          limits.positions, " positions");
  std::vector<Tokenizer::Ids> ids;
  std::vector<Tokenizer::Ids> types;
  for (const Text& text : texts) {
    Encoding row = tokenizer.Assemble(
        tokenizer.Encode(text.first),
        text.second ? std::optional(tokenizer.Encode(*text.second)) : std::nullopt, max_length);
    Require(!row.ids.empty(), "text ", ids.size(), " has no tokens");
    limits.CheckTokens(row.ids);
    ids.push_back(std::move(row.ids));
    types.push_back(std::move(row.type_ids));
  }
  Feed feed;
  feed.AddEncoderInputs(ids, limits.token_types > 1 ? &types : nullptr);
  return feed.tensors;
}

std::string PretrainedModel::Decode(const std::vector<int64_t>& ids) const {
  Tokenizer::Ids narrow;
  for (const int64_t id : ids) {
    Require(id >= 0 && id < contents_->limits.vocabulary, "the token id ", id,
            " is out of range: the model's vocab_size is ", contents_->limits.vocabulary);
    narrow.push_back(static_cast<int32_t>(id));
  }
  return contents_->RequireTokenizer().Decode(narrow);
}

int64_t PretrainedModel::SpecialId(std::string_view role) const {
  const std::string key = absl::StrCat(role, "_token");
  if (contents_->tokenizer) {
    if (const std::optional<int32_t> id = contents_->tokenizer->SpecialId(key)) return *id;
  }
  const int64_t id = contents_->loaded.config.Int(key + "_id", -1);
  Require(id >= 0, ErrorKind::kNotFound, "the model has no ", role, " token");
  return id;
}

nn::TensorPlan PretrainedModel::Cuts() const { return contents_->loaded.model->Cuts(); }

absl::Status PretrainedModel::Save(const std::string& folder) const {
  return CatchErrors([&] {
    RequireSavable(contents_->loaded);
    std::optional<FolderLock> lock;
    std::optional<StagedFiles> staged;
    OnRankZero("waiting for the model's folder to be made", [&] {
      Require(!folder.empty(), "a folder's name cannot be empty");
      RequireEmpty(folder);
      lock.emplace(folder);
      staged.emplace(folder, ModelSeals());
    });
    SaveModel(staged ? staged->path() : folder, contents_->loaded, contents_->tokenizer);
    OnRankZero("waiting for the model to be saved", [&] {
      WriteSentenceFiles(staged->path(), contents_->loaded.config);
      RequireEmpty(folder);  // Another save may have held the lock first.
      staged->Switch(Json::Object());
    });
  });
}

}  // namespace lockstep::models
