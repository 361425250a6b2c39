// Chooses a tokenizer's class, and honours or refuses each key of tokenizer_config.json.
#include <algorithm>

#include "core/text.h"
#include "data/tokenizer/folder/configured_tokens.h"
#include "data/tokenizer/folder/plain_files.h"
#include "data/tokenizer/folder/readings.h"
#include "data/tokenizer/folder/sentencepiece.h"

namespace lockstep::tokenizer {
namespace {

using Pipeline = Tokenizer::Pipeline;

constexpr char kConfigFile[] = "tokenizer_config.json";
constexpr char kClassKey[] = "tokenizer_class";
constexpr char kInputsKey[] = "model_input_names";

// Each of these has Transformers take the vocabulary or a stage from somewhere else.
void RefuseOtherSources(const Json& config) {
  for (const char* key : {"fast_tokenizer_files", "fix_mistral_regex", "gguf_file", "init_inputs",
                          "merges", "vocab"}) {
    const Json& value = config[key];
    Require(value.is_null() || value == Json(false) || value == Json(Json::Array()), "\"", key,
            "\": ", Shortened(value.ToString()), " is not supported");
  }
}

// The file that the vocabulary comes from: tokenizer.json, or else the class's own, or else any.
std::string DefiningFile(const Tokenizer::Files& files, std::optional<Class> type) {
  for (const std::string& name :
       Words{"tokenizer.json", type ? VocabularyFile(*type) : "", "vocab.txt", "spiece.model",
             "tokenizer.model", "vocab.json"}) {
    if (files.contains(name)) return name;
  }
  Fail("no file defines the tokenizer");
}

Json Describe(const std::string& file, const Pipeline& pipeline) {
  if (file == "tokenizer.json") return ParseNamed(pipeline.files, file);
  if (file.ends_with(".model"))
    return WithContext(file, [&] { return DescribeSentencePiece(pipeline.files.at(file)); });
  return DescribeVocabulary(file, pipeline.files);
}

// The class for files that nothing else speaks for.
Class ClassOfFile(const std::string& file, const Json& description) {
  for (const Class type : {Class::kBert, Class::kGpt2, Class::kT5}) {
    if (file == VocabularyFile(type) && Suits(type, description)) return type;
  }
  return Class::kGeneric;
}

// `name` is the class that the folder asks for, and `stated` says that it does so in as many words.
Class ChooseClass(const std::string& name, bool stated, const std::string& file,
                  const Json& description, Words& notes) {
  const std::optional<Class> type = ClassNamed(name);
  const Class own = ClassOfFile(file, description);
  if (name.empty() || (type == Class::kGeneric && !file.ends_with(".model"))) return own;
  if (type && Suits(*type, description)) return *type;
  // Transformers knows this mistake, which the folders of some Llama 3 models make.
  if (type == Class::kLlama && file == "tokenizer.json" && Suits(Class::kGpt2, description))
    return Class::kGeneric;
  if (type && !stated) {
    notes.push_back(absl::StrCat(file, " is not for the ", name,
                                 " that config.json implies, so it ",
                                 "is taken as it stands; Transformers would give other ids"));
    return own;
  }
  // Most classes build the stages that their tokenizer.json has. These split words in Python.
  const bool segments = name.starts_with("BertJapanese") || name.starts_with("RoFormer");
  Require(!type && file == "tokenizer.json" && !segments, "\"", kClassKey, "\": \"",
          Shortened(name), type ? "\" does not fit " : "\" is not supported with ", file,
          "; give --tokenizer_name a tokenizer.json, which is then taken as it stands");
  notes.push_back(absl::StrCat("Lockstep does not know the ", kClassKey, " '", Shortened(name),
                               "', so it takes tokenizer.json as it stands, without the options "
                               "that this class would read from ",
                               kConfigFile));
  return Class::kGeneric;
}

// True if `stage` has no other value for any option that `rebuilt` sets.
bool Agrees(const Json& stage, const Json& rebuilt) {
  if (stage.Is<Json::Array>() && rebuilt.Is<Json::Array>())
    return std::ranges::equal(stage.AsArray(), rebuilt.AsArray(), Agrees);
  if (!stage.Is<Json::Object>() || !rebuilt.Is<Json::Object>()) return stage == rebuilt;
  return std::ranges::all_of(rebuilt.AsObject(), [&](const auto& option) {
    return !stage.Has(option.first) || Agrees(stage[option.first], option.second);
  });
}

// Whoever wrote a tokenizer.json and named no class does not expect a class to overrule it.
void NoteOverruled(Class type, const Json& description, const Json& rebuilt, Words& notes) {
  for (const char* stage : {"normalizer", "pre_tokenizer", "post_processor"}) {
    const bool overruled =
        std::string_view(stage) == "post_processor"
            ? description[stage].is_null() && (type == Class::kBert || type == Class::kT5)
            : !Agrees(description[stage], rebuilt[stage]);
    if (!overruled) continue;
    notes.push_back(absl::StrCat("as in Transformers, the ", NameOf(type),
                                 " that config.json implies replaces the \"", stage,
                                 "\" of tokenizer.json; to keep that, set \"", kClassKey,
                                 "\" to \"", NameOf(Class::kGeneric), "\" in ", kConfigFile));
  }
}

// Writes a choice into the files too, so that it holds beside whatever model they are saved with.
void Record(const char* key, const Json& value, Pipeline& pipeline) {
  Json saved = ParseNamed(pipeline.files, kConfigFile);
  saved.Set(key, value);
  pipeline.files[kConfigFile] = saved.ToPrettyString();
  pipeline.config.Set(key, value);
}

// Without "legacy", only a text's first part gets the space, which the library cannot be told.
bool LibraryPlacesSpaces(const std::string& file, const Pipeline& pipeline) {
  return pipeline.config.Bool("legacy", true) || !AddsDummyPrefix(pipeline.files.at(file));
}

// True if a model that forces a class on its tokenizer takes that in place of `named`, which is
// unset for a class that Lockstep does not know.
bool Overrules(Class forced, std::optional<Class> named, const std::string& file,
               const Json& description, Pipeline& pipeline) {
  const Json& code = pipeline.config["auto_map"];
  // Code of the folder's own is not run, but it shields a class that Transformers has too.
  if (named == forced || (named && (code.Is<Json::Array>() || !code["AutoTokenizer"].is_null())))
    return false;
  if (forced == Class::kGeneric) {
    return file == "tokenizer.json" ||
           (file == "tokenizer.model" && LibraryPlacesSpaces(file, pipeline));
  }
  // A tokenizer that was chosen as it stands, such as "bytes", keeps its ids in a saved model.
  if (named != Class::kGeneric && Suits(forced, description)) return true;
  const Json stages = Rebuild(forced, pipeline.config, {});
  if (!Agrees(description["pre_tokenizer"], stages["pre_tokenizer"]) ||
      !Agrees(description["normalizer"], stages["normalizer"])) {
    pipeline.notes.push_back(absl::StrCat("beside this type of model, Transformers would read ",
                                          file, " with a ", NameOf(forced),
                                          ", and give other ids"));
  }
  return false;
}

// The model gets a pair's token types only if they are among the tokenizer's inputs.
void SettleTokenTypes(const std::string& name, Pipeline& pipeline) {
  const Json& inputs = pipeline.config[kInputsKey];
  const bool given = inputs.is_null()
                         ? ClassNamed(name).value_or(Class::kBert) == Class::kBert &&
                               !name.starts_with("DistilBert")
                         : std::ranges::count(inputs.AsArray(), Json("token_type_ids")) != 0;
  if (given) return;
  for (std::vector<Pipeline::Slot>* slots : {&pipeline.single, &pipeline.pair}) {
    for (Pipeline::Slot& slot : *slots) slot.type_id = 0;
  }
}

void ReadOptions(const Json& description, Pipeline& pipeline) {
  const Json& config = pipeline.config;
  const bool file_cuts_left = description["truncation"].String("direction", "") == "Left";
  const std::string side = config.String("truncation_side", file_cuts_left ? "left" : "right");
  Require(side == "left" || side == "right", "\"truncation_side\" must be left or right");
  pipeline.cuts_left = side == "left";

  // Transformers writes 1e30 for no limit.
  const double length = config.Double("model_max_length", config.Double("max_len", INT32_MAX));
  if (length >= 1 && length < INT32_MAX) pipeline.max_length = static_cast<int64_t>(length);

  pipeline.tidies_spaces =
      config.Bool("clean_up_tokenization_spaces", false) &&
      (ModelType(description["model"]) != "BPE" ||
       config.Bool("clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output",
                   false));
}

// With all but two settings, the generic class imitates the SentencePiece library. So the library
// does the work.
void UseLibrary(const std::string& file, Pipeline& pipeline) {
  const auto refuse_unless = [&](bool imitates, std::string_view setting) {
    Require(imitates, setting, " with a lone ", file, " needs \"", kClassKey, "\": \"",
            NameOf(Class::kLlama), "\" in ", kConfigFile);
  };
  refuse_unless(LibraryPlacesSpaces(file, pipeline), "\"legacy\": false");
  for (const auto& [key, token] : pipeline.config.AsObject()) {
    if (key.ends_with("_token") && token.Is<Json::Object>())
      refuse_unless(!token.Bool("normalized", false), "a \"normalized\" " + key);
  }
  const bool prefixed = AddsDummyPrefix(pipeline.files.at(file));
  WithContext(file, [&] { UseSentencePiece(file, pipeline, prefixed); });
  pipeline.decode = MakeDecoder(DescribePieceDecoder(prefixed));
  pipeline.describe = [file, &pipeline] { return DescribeLibrary(pipeline.files.at(file)); };
}

}  // namespace

void ReadStrictly(const ModelBeside& model, const TokenizerUse& use, Pipeline& pipeline) {
  const Json& config = pipeline.config;
  std::string stated = WithContext(kConfigFile, [&] {
    RefuseOtherSources(config);
    return config.String(kClassKey, "");
  });
  std::string asked = stated.empty() ? model.tokenizer_class : stated;
  const std::string file = DefiningFile(pipeline.files, ClassNamed(asked));
  Json description = Describe(file, pipeline);
  // The files of another model count as they will once they are saved with this one.
  Words model_types = {model.type};
  if (use.model_type != model.type) model_types.push_back(use.model_type);
  for (const std::string& model_type : model_types) {
    const std::optional<Class> forced = ClassForcedBy(model_type);
    const auto named = asked.empty() ? ClassOfFile(file, description) : ClassNamed(asked);
    if (!forced || !Overrules(*forced, named, file, description, pipeline)) continue;
    stated = asked = NameOf(*forced);
    Record(kClassKey, stated, pipeline);
    if (model_type != model.type) {
      pipeline.notes.push_back(absl::StrCat("as in Transformers, a ", model_type,
                                            " model reads these files with a ", stated));
    }
  }
  const Class type = ChooseClass(asked, !stated.empty(), file, description, pipeline.notes);

  const bool replaced = ClassNamed(asked).value_or(type) != type && file != "tokenizer.json";
  if (stated.empty() || replaced) {
    const bool kept = !asked.empty() && ClassNamed(asked).value_or(type) == type;
    Record(kClassKey, kept ? asked : NameOf(type), pipeline);
    // With no class to overrule them, the files' token types count, and Llama's first token.
    if (!kept && type == Class::kGeneric && use.token_types && !config.Has(kInputsKey))
      Record(kInputsKey, Json::Array{"input_ids", "token_type_ids", "attention_mask"}, pipeline);
    if (asked.empty() && file == "tokenizer.model" && !config.Has("add_bos_token"))
      Record("add_bos_token", true, pipeline);
  }

  WithContext(kConfigFile, [&] { SettleSpecialTokens(type, pipeline); });
  if (type == Class::kGeneric && file.ends_with(".model")) {
    UseLibrary(file, pipeline);
  } else {
    if (type == Class::kT5 && file.ends_with(".model"))
      AppendPieces(Sentinels(config), description);
    const Json rebuilt =
        WithContext(kConfigFile, [&] { return Rebuild(type, config, description); });
    if (stated.empty() && type != Class::kGeneric && file == "tokenizer.json")
      NoteOverruled(type, description, rebuilt, pipeline.notes);
    WithContext(file, [&] { pipeline.ReadStages(rebuilt); });
    pipeline.describe = [type, file, &pipeline] {
      return Rebuild(type, pipeline.config, Describe(file, pipeline));
    };
  }
  WithContext("the added tokens", [&] { AddConfiguredTokens(type, description, pipeline); });
  WithContext(kConfigFile, [&] {
    SetTemplate(type, pipeline);
    ReadOptions(description, pipeline);
    if (use.token_types) SettleTokenTypes(config.String(kClassKey, ""), pipeline);
  });
}

}  // namespace lockstep::tokenizer
