#include "models/hf/adapt.h"

#include <algorithm>

#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "core/text.h"
#include "nn/module_node.h"
#include "ops/state/parameter.h"

namespace lockstep::models {
namespace {

// The module that gives the classes, if the weight is in it. PEFT always trains that whole.
std::optional<std::string> ClassifierOf(const std::string& name) {
  const std::string top = name.substr(0, name.find('.'));
  return top == "classifier" || top == "score" ? std::optional(top) : std::nullopt;
}

std::string ModuleOfWeight(const std::string& name) { return name.substr(0, name.rfind('.')); }

std::vector<std::string> WithHeads(std::vector<std::string> whole, const Family& family, Head head,
                                   const LoadedModel& loaded) {
  for (const Tensor& weight : loaded.model->Parameters()) {
    const auto classifier = HasClasses(head) ? ClassifierOf(weight.name()) : std::nullopt;
    const std::string module = classifier.value_or(ModuleOfWeight(weight.name()));
    const bool is_fresh = std::ranges::count(loaded.fresh, weight.name()) != 0;
    if (nn::IsWithin(module, whole) || !(is_fresh || classifier)) continue;
    Require(!nn::IsWithin(family.output_layer, {module}), "the base model lacks '", weight.name(),
            "', and an adapter cannot hold a new output layer; train that without LoRA first");
    whole.push_back(module);
  }
  return whole;
}

// Other programs know no "all-linear". The layers' last names serve, if they match no others.
std::vector<std::string> NamesOfAdaptedLayers(const nn::Module& model, nn::LoraOptions options) {
  const std::set<std::string> paths = nn::AdaptedLayers(model);
  options.targets.clear();
  for (const std::string& path : paths) {
    const std::string name = path.substr(path.rfind('.') + 1);
    if (std::ranges::count(options.targets, name) == 0) options.targets.push_back(name);
  }
  if (nn::LoraTargets(model, options) == paths) return options.targets;
  return {paths.begin(), paths.end()};
}

void DescribeAdapter(Json config, Head head, const std::vector<std::string>& whole,
                     LoadedModel& loaded) {
  for (const char* key : {"base_model_name_or_path", "revision", "auto_mapping", "peft_version"})
    config.Erase(key);
  config.Set("task_type", TaskTypeOf(head));
  if (config["task_type"].is_null() && head != Head::kOwn) {
    config.Set("auto_mapping",
               Json::Object{{"base_model_class", loaded.config["architectures"].AsArray()[0]},
                            {"parent_library", "transformers"}});
  }
  const std::set<std::string> sorted(whole.begin(), whole.end());
  config.Set("modules_to_save", whole.empty() ? Json() : Json::Array(sorted.begin(), sorted.end()));
  config.Set("fan_in_fan_out",
             std::ranges::any_of(nn::LinearLayersOf(*loaded.model), [](const nn::ModuleNode* node) {
               return node->linear->adapter && node->linear->layout == WeightLayout::kInOut;
             }));
  config.Set("inference_mode", true);
  Tensors weights = nn::AdapterWeights(*loaded.model);
  for (const Tensor& weight : loaded.model->Parameters()) {
    if (!nn::IsWithin(weight.name(), whole)) continue;
    Require(!ParameterOf(weight).expert, "an adapter cannot hold '", weight.name(),
            "', since PEFT has a layer's experts in another form; train them without LoRA");
    weights.push_back(weight);
  }
  loaded.adapter = {.config = std::move(config), .weights = std::move(weights)};
}

// PEFT may store the token table or the output layer although they were frozen.
bool RepeatsTheBase(const WeightFiles& file, const std::string& key, const Family& family,
                    const nn::Module& model) {
  const std::string name =
      absl::StrReplaceAll(absl::StripPrefix(key, kAdapterKeyPrefix), {{".base_layer.", "."}});
  const Tensors weights = model.Parameters();
  auto weight = std::ranges::find(weights, name, &Tensor::name);
  if (weight == weights.end() && name == family.output_layer)
    weight = std::ranges::find(weights, family.token_table, &Tensor::name);
  if (weight == weights.end() || weight->requires_grad() || file.ShapeOf(key) != weight->shape())
    return false;
  const Tensor stored = NewTensor(weight->type());
  file.Load(key, stored);
  const auto bytes_of = [](const Tensor& tensor) {
    std::vector<std::byte> bytes(tensor.type().bytes());
    StorageOf(tensor).Read(bytes.data());  // This leaves the weight itself unread.
    return bytes;
  };
  return bytes_of(stored) == bytes_of(*weight);
}

void LoadAdapterWeights(const AdapterFolder& folder, const Family& family, LoadedModel& loaded) {
  const WeightFiles& file = folder.weights();
  const std::vector<std::string>& listed = folder.config().options().train_whole;
  const size_t adapters = nn::AdapterWeights(*loaded.model).size();
  std::set<std::string> taken;
  for (size_t i = 0; i < loaded.adapter->weights.size(); ++i) {
    const Tensor& weight = loaded.adapter->weights[i];
    const std::string key = kAdapterKeyPrefix + weight.name();
    const bool is_head = i >= adapters && family.is_head && family.is_head(weight.name());
    if (!file.Has(key)) {
      // Only a head for another task may be absent.
      Require(i >= adapters && !nn::IsWithin(weight.name(), listed), kAdapterConfigFile,
              " calls for the tensor '", key, "', and ", kAdapterWeightsFile, " lacks it");
      continue;
    }
    taken.insert(key);
    std::erase(loaded.fresh, weight.name());
    if (is_head && ClassifierOf(weight.name()) && file.ShapeOf(key) != weight.shape()) {
      loaded.fresh.push_back(weight.name());  // It has other labels now.
    } else {
      file.Load(key, weight);
    }
  }
  for (const std::string& key : file.Names()) {
    Require(taken.contains(key) || RepeatsTheBase(file, key, family, *loaded.model),
            kAdapterWeightsFile, " has the tensor '", Printable(key), "', for which ",
            kAdapterConfigFile, " and this task leave no place");
  }
  loaded.adapter->fingerprint = file.Fingerprint();
}

}  // namespace

bool AdapterUnties(const AdapterConfig& adapter, const Family& family, Head head,
                   const Json& config) {
  if (family.token_table.empty() || HasClasses(head) || head == Head::kEmbedding) return false;
  const std::vector<std::string>& whole = adapter.options().train_whole;
  const bool trains_table = nn::IsWithin(family.token_table, whole);
  Require(!trains_table || head != Head::kSeq2Seq, "an adapter cannot hold '", family.token_table,
          "', since PEFT would not give it to the encoder and the decoder");
  const bool changes_output = nn::IsWithin(family.output_layer, whole) ||
                              adapter.OptionsFor(ModuleOfWeight(family.output_layer), false);
  if (!config.Bool("tie_word_embeddings", true) || !(trains_table || changes_output)) return false;
  Require(head == Head::kCausalLm, "an adapter cannot change '", family.token_table, "' or '",
          family.output_layer, "', which this model ties; only a causal model's can be untied");
  Require(!adapter.json().Bool("ensure_weight_tying", false), ErrorKind::kUnimplemented,
          "\"ensure_weight_tying\": true is not supported");
  return true;
}

void AddNewAdapter(nn::LoraOptions options, const Family& family, Head head, LoadedModel& loaded) {
  options.train_whole = WithHeads(options.train_whole, family, head, loaded);
  nn::AddLora(*loaded.model, options);
  options.targets = NamesOfAdaptedLayers(*loaded.model, options);
  DescribeAdapter(AdapterConfig(options).json(), head, options.train_whole, loaded);
}

void AddStoredAdapter(AdapterFolder& folder, const Family& family, Head head, LoadedModel& loaded) {
  WithContext(folder.files().name(), [&] {
    const AdapterConfig& config = folder.config();
    const std::vector<std::string> whole =
        WithHeads(config.options().train_whole, family, head, loaded);
    nn::AddAdapters(*loaded.model, whole, [&](const nn::ModuleNode& node) {
      return config.OptionsFor(node.path, node.linear && !node.linear->is_output);
    });
    DescribeAdapter(config.json(), head, whole, loaded);
    LoadAdapterWeights(folder, family, loaded);
  });
}

}  // namespace lockstep::models
