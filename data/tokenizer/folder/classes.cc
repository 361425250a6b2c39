#include "data/tokenizer/folder/classes.h"

#include "absl/strings/match.h"
#include "absl/strings/strip.h"

namespace lockstep::tokenizer {
namespace {

using Slot = Tokenizer::Pipeline::Slot;

// The first name of each class is the one that is saved. ErnieTokenizer is PaddleNLP's.
constexpr std::pair<std::string_view, Class> kNames[] = {
    {"PreTrainedTokenizerFast", Class::kGeneric},
    {"PreTrainedTokenizer", Class::kGeneric},
    {"TokenizersBackend", Class::kGeneric},
    {"BertTokenizer", Class::kBert},
    {"ConvBertTokenizer", Class::kBert},
    {"DistilBertTokenizer", Class::kBert},
    {"ElectraTokenizer", Class::kBert},
    {"ErnieTokenizer", Class::kBert},
    {"MobileBertTokenizer", Class::kBert},
    {"SqueezeBertTokenizer", Class::kBert},
    {"GemmaTokenizer", Class::kGemma},
    {"GPT2Tokenizer", Class::kGpt2},
    {"LlamaTokenizer", Class::kLlama},
    {"Qwen2Tokenizer", Class::kQwen2},
    {"RobertaTokenizer", Class::kRoberta},
    {"T5Tokenizer", Class::kT5},
    {"XLMRobertaTokenizer", Class::kXlmRoberta}};

constexpr std::pair<std::string_view, Class> kClassesOfModels[] = {
    {"bert", Class::kBert},
    {"distilbert", Class::kBert},
    {"ernie", Class::kBert},
    {"ernie4_5", Class::kGeneric},
    {"ernie4_5_moe", Class::kGeneric},
    {"gemma3", Class::kGemma},
    {"gemma3_text", Class::kGemma},
    {"gpt2", Class::kGpt2},
    {"granitemoe", Class::kGeneric},
    {"llama", Class::kGeneric},
    {"mistral", Class::kGeneric},
    {"mixtral", Class::kGeneric},
    {"modernbert", Class::kGeneric},
    {"qwen2", Class::kQwen2},
    {"qwen3", Class::kQwen2},
    {"qwen3_moe", Class::kQwen2},
    {"roberta", Class::kRoberta},
    {"t5", Class::kT5},
    {"xlm-roberta", Class::kXlmRoberta}};

bool IsByteLevel(Class type) {
  return type == Class::kGpt2 || type == Class::kQwen2 || type == Class::kRoberta;
}

Json Stage(const char* type, Json::Object options = {}) {
  options.emplace_back("type", type);
  return options;
}

Json Bert(const Json& config, const Json& model) {
  return Json::Object{
      {"normalizer", Stage("BertNormalizer", {{"lowercase", config.Bool("do_lower_case", true)},
                                              {"strip_accents", config["strip_accents"]},
                                              {"handle_chinese_chars",
                                               config.Bool("tokenize_chinese_chars", true)}})},
      {"pre_tokenizer", Stage("BertPreTokenizer")},
      {"model", Stage("WordPiece",
                      {{"vocab", model["vocab"]}, {"unk_token", ContentOf(config["unk_token"])}})},
      {"decoder", Stage("WordPiece")}};
}

// These four give the options of a BPE model, without its vocabulary and its merges.
Json Gpt2(const Json& config) {
  return Json::Object{
      {"pre_tokenizer",
       Stage("ByteLevel", {{"add_prefix_space", config.Bool("add_prefix_space", false)}})},
      {"model", Stage("BPE")},
      {"decoder", Stage("ByteLevel")}};
}

Json Qwen2(const Json& config) {
  constexpr char kWords[] = R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N})"
                            R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
  const Json::Array stages = {
      Stage("Split", {{"pattern", Json::Object{{"Regex", kWords}}}, {"behavior", "Isolated"}}),
      Stage("ByteLevel",
            {{"add_prefix_space", config.Bool("add_prefix_space", false)}, {"use_regex", false}})};
  return Json::Object{{"normalizer", Stage("NFC")},
                      {"pre_tokenizer", Stage("Sequence", {{"pretokenizers", stages}})},
                      {"model", Stage("BPE")},
                      {"decoder", Stage("ByteLevel")}};
}

Json Gemma(const Json& config, const Json& vocabulary) {
  const Json space = Json::Object{{"String", " "}};
  Json model = Stage("BPE", {{"byte_fallback", true}, {"fuse_unk", true}});
  if (const Json& unknown = config["unk_token"];
      !unknown.is_null() && vocabulary.Has(ContentOf(unknown)))
    model.Set("unk_token", ContentOf(unknown));
  return Json::Object{
      {"normalizer", Stage("Replace", {{"pattern", space}, {"content", "▁"}})},
      {"pre_tokenizer", Stage("Split", {{"pattern", space}, {"behavior", "MergedWithPrevious"}})},
      {"model", model},
      {"decoder", DescribePieceDecoder(/*prefixed=*/false)}};
}

Json Llama(const Json& config) {
  const bool prefixed = config.Bool("add_prefix_space", true);
  const char* scheme = config.Bool("legacy", false) ? "always" : "first";
  return Json::Object{
      {"pre_tokenizer", Stage("Metaspace", {{"replacement", "▁"},
                                            {"split", false},
                                            {"prepend_scheme", prefixed ? scheme : "never"}})},
      {"model", Stage("BPE", {{"byte_fallback", true}})},
      {"decoder", DescribePieceDecoder(prefixed)}};
}

// Of a file's normalizers, the Unigram classes keep only SentencePiece's character map.
Json CharacterMapIn(const Json& normalizer) {
  const bool several = normalizer.String("type", "") == "Sequence";
  for (const Json& stage :
       several ? normalizer["normalizers"].AsArray() : Json::Array{normalizer}) {
    if (stage.String("type", "") == "Precompiled") return stage;
  }
  return {};
}

Json UnigramStages(const Json& description, int unknown_id, bool prefixed) {
  const Json spaces = Stage("Metaspace", {{"replacement", "▁"}, {"add_prefix_space", prefixed}});
  return Json::Object{
      {"normalizer", CharacterMapIn(description["normalizer"])},
      {"pre_tokenizer",
       Stage("Sequence", {{"pretokenizers", Json::Array{Stage("WhitespaceSplit"), spaces}}})},
      {"model",
       Stage("Unigram", {{"vocab", description["model"]["vocab"]}, {"unk_id", unknown_id}})},
      {"decoder", spaces}};
}

}  // namespace

std::optional<Class> ClassNamed(std::string_view name) {
  for (const auto& [known, type] : kNames) {
    if (known == name || known == absl::StripSuffix(name, "Fast")) return type;
  }
  return std::nullopt;
}

std::string NameOf(Class type) {
  return std::string(
      std::ranges::find(kNames, type, &std::pair<std::string_view, Class>::second)->first);
}

std::string ClassOfModel(const Json& model_config) {
  const std::string type = model_config.String("model_type", "");
  std::string name;
  for (const auto& [known, implied] : kClassesOfModels) {
    if (known == type) name = NameOf(implied);
  }
  return model_config.String("tokenizer_class", name);
}

std::optional<Class> ClassForcedBy(std::string_view model_type) {
  if (model_type == "qwen2") return Class::kQwen2;
  for (const std::string_view type :
       {"ernie4_5", "ernie4_5_moe", "granitemoe", "mistral", "mixtral", "modernbert"}) {
    if (model_type == type) return Class::kGeneric;
  }
  return std::nullopt;
}

std::string VocabularyFile(Class type) {
  if (type == Class::kBert) return "vocab.txt";
  if (IsByteLevel(type)) return "vocab.json";
  return type == Class::kT5 ? "spiece.model" : "tokenizer.model";
}

bool Suits(Class type, const Json& description) {
  const std::string model = ModelType(description["model"]);
  const bool bytes = absl::StrContains(description["pre_tokenizer"].ToString(), "\"ByteLevel\"");
  if (type == Class::kBert) return model == "WordPiece";
  if (IsByteLevel(type)) return model == "BPE" && bytes;
  if (type == Class::kLlama || type == Class::kGemma) return model == "BPE" && !bytes;
  // A SentencePiece model alone lacks the ids that XLM-RoBERTa puts before its pieces.
  if (type == Class::kXlmRoberta && !description.Has("added_tokens")) return false;
  return type == Class::kGeneric || model == "Unigram";
}

Json::Object DefaultTokens(Class type) {
  if (type == Class::kBert) {
    return {{"unk_token", "[UNK]"},
            {"sep_token", "[SEP]"},
            {"pad_token", "[PAD]"},
            {"cls_token", "[CLS]"},
            {"mask_token", "[MASK]"}};
  }
  const char* end = "<|endoftext|>";
  if (type == Class::kGpt2) return {{"bos_token", end}, {"eos_token", end}, {"unk_token", end}};
  if (type == Class::kQwen2) return {{"eos_token", end}, {"unk_token", end}, {"pad_token", end}};
  if (type == Class::kGemma) {
    return {{"bos_token", "<bos>"},
            {"eos_token", "<eos>"},
            {"unk_token", "<unk>"},
            {"pad_token", "<pad>"},
            {"mask_token", "<mask>"}};
  }
  if (type == Class::kRoberta || type == Class::kXlmRoberta) {
    return {{"bos_token", "<s>"},    {"eos_token", "</s>"},  {"unk_token", "<unk>"},
            {"sep_token", "</s>"},   {"pad_token", "<pad>"}, {"cls_token", "<s>"},
            {"mask_token", "<mask>"}};
  }
  if (type == Class::kLlama)
    return {{"bos_token", "<s>"}, {"eos_token", "</s>"}, {"unk_token", "<unk>"}};
  if (type == Class::kT5)
    return {{"eos_token", "</s>"}, {"unk_token", "<unk>"}, {"pad_token", "<pad>"}};
  return {};
}

Json Rebuild(Class type, const Json& config, const Json& description) {
  if (type == Class::kGeneric) return description;
  if (type == Class::kBert) {
    Require(!config["unk_token"].is_null(), "a ", NameOf(type), " needs an \"unk_token\"");
    return Bert(config, description["model"]);
  }
  if (type == Class::kT5) return UnigramStages(description, 2, /*prefixed=*/true);
  if (type == Class::kXlmRoberta)
    return UnigramStages(description, 3, config.Bool("add_prefix_space", true));
  const Json& stored = description["model"];
  Json rebuilt;
  if (type == Class::kGpt2 || type == Class::kRoberta) rebuilt = Gpt2(config);
  if (type == Class::kQwen2) rebuilt = Qwen2(config);
  if (type == Class::kGemma) rebuilt = Gemma(config, stored["vocab"]);
  if (type == Class::kLlama) rebuilt = Llama(config);
  // These two are large, and each list of initializers that held them would copy them again.
  Json model = rebuilt["model"];
  model.Set("vocab", stored["vocab"]);
  model.Set("merges", stored["merges"]);
  rebuilt.Set("model", std::move(model));
  rebuilt.Set("post_processor", description["post_processor"]);
  return rebuilt;
}

void SetTemplate(Class type, Tokenizer::Pipeline& pipeline) {
  const Json& config = pipeline.config;
  const auto id = [&](const char* role) {
    const auto found =
        config[role].is_null() ? std::nullopt : pipeline.Find(ContentOf(config[role]));
    Require(found.has_value(), "a ", NameOf(type), " needs its \"", role, "\"");
    return *found;
  };
  if (type == Class::kBert) return pipeline.Separate(id("cls_token"), id("sep_token"));
  if (type == Class::kRoberta) return pipeline.SeparateTwice(id("cls_token"), id("sep_token"));
  if (type == Class::kXlmRoberta) return pipeline.SeparateTwice(id("bos_token"), id("eos_token"));
  if (type == Class::kT5) return pipeline.Wrap(std::nullopt, id("eos_token"), 0);
  // A tokenizer.json has its own template, which wins over these keys.
  if (pipeline.files.contains("tokenizer.json")) return;
  const auto wanted = [&](const char* key, const char* role) {
    return config.Bool(key, false) && !config[role].is_null() ? std::optional(id(role))
                                                              : std::nullopt;
  };
  pipeline.Wrap(wanted("add_bos_token", "bos_token"), wanted("add_eos_token", "eos_token"), 1);
}

}  // namespace lockstep::tokenizer
