// `export --format=gguf`, read back. tests/reference/compare_gguf.py runs such files in llama.cpp.
#include <cmath>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "io/sha256.h"
#include "models/gguf/file.h"
#include "models/gguf/merges.h"
#include "tests/support/gguf_reader.h"
#include "tests/support/run.h"

namespace lockstep {
namespace {

using testing::ElementsAre;
using testing::FloatNear;
using testing::HasSubstr;

Json Parsed(std::string_view quoted) {
  return Json::Parse(absl::StrReplaceAll(quoted, {{"'", "\""}}));
}

// A folder with `tokenizer`, after `changes` to its parts, and with that tokenizer_config.json.
std::string TokenizerFolder(Json tokenizer, std::string_view changes, std::string_view config) {
  const Json parts = Parsed(changes);
  for (const auto& [key, value] : parts.AsObject()) {
    Json model = tokenizer["model"];
    if (model.Has(key)) model.Set(key, value);
    model.Has(key) ? tokenizer.Set("model", model) : tokenizer.Set(key, value);
  }
  Scratch("tokenizer/tokenizer.json", tokenizer.ToString());
  Json settings = Parsed(config);
  if (!settings.Has("tokenizer_class")) settings.Set("tokenizer_class", "PreTrainedTokenizerFast");
  Scratch("tokenizer/tokenizer_config.json", settings.ToString());
  return ScratchPath("tokenizer");
}

std::string Changed(const std::string& tokenizer, std::string_view changes = "{}",
                    std::string_view config = "{}") {
  return TokenizerFolder(Json::ParseFile(Reference("tokenizers/" + tokenizer + "/tokenizer.json")),
                         changes, config);
}

// For the 37 tokens of the reference models.
std::string Letters() {
  return TokenizerFolder(Json::ParseFile(Reference("letters.json")),
                         "{'pre_tokenizer': {'type': 'ByteLevel', 'add_prefix_space': false}}",
                         "{}");
}

std::string Model(const std::string& name, std::string_view changes = "{}") {
  return ChangedModel(Reference("models/" + name), Parsed(changes).AsObject(), name);
}

// A Llama with room for any of the tokenizers, and rows of whole blocks except in "down_proj".
std::string WideModel(bool tied = false) {
  Json config = Parsed(
      "{'model_type': 'llama', 'vocab_size': 400, 'hidden_size': 32, 'intermediate_size': 8, "
      "'num_attention_heads': 2, 'num_hidden_layers': 1, 'eos_token_id': 399}");
  config.Set("tie_word_embeddings", tied);
  std::string folder = ScratchPath(tied ? "tied" : "wide");
  if (IsFolder(folder)) return folder;
  Lockstep(
      "train --max_steps=1 --mode=eager --config_name=", Scratch("config.json", config.ToString()),
      " --train_file=", Reference("models/llama/rows.jsonl"), " --output_dir=", folder);
  RemoveAll(folder + "/runs");
  return folder;
}

std::string Command(const std::string& model, const std::string& tokenizer = "") {
  return absl::StrCat("export --format=gguf --output_file=", ScratchPath("out/model.gguf"),
                      " --model_name_or_path=", model,
                      " --tokenizer_name=", tokenizer.empty() ? Letters() : tokenizer, " ");
}

GgufReader Exported(const std::string& model, const std::string& tokenizer = "",
                    const std::string& flags = "") {
  Lockstep(Command(model, tokenizer), "--overwrite_output_dir ", flags);
  return GgufReader(ScratchPath("out/model.gguf"));
}

// The file has each of the keys under `prefix`, and lacks those that are null.
void ExpectKeys(const GgufReader& file, const std::string& prefix, std::string_view keys) {
  const Json expected = Parsed(keys);
  for (const auto& [key, value] : expected.AsObject())
    EXPECT_EQ(file.keys[prefix + key].ToString(), value.ToString()) << prefix << key;
}

std::string TypedToken(const GgufReader& file, int64_t id) {
  return absl::StrCat(file.keys["tokenizer.ggml.tokens"].AsArray().at(id).AsString(), " ",
                      file.keys["tokenizer.ggml.token_type"].AsArray().at(id).AsInt());
}

TEST(Gguf, HasTheBytesThatThePackageWrites) {
  const std::string sample = Reference("gguf/sample.gguf");
  const auto values = [&] { return Tensor::FromFloats({5, 32}, GgufReader(sample).Floats("F32")); };
  AtomicFile file(ScratchPath("ours.gguf"));
  gguf::Write({{{"general.architecture", "sample"},
                {"count", 7U},
                {"real", 0.25F},
                {"flag", true},
                {"ids", std::vector{3, -1}},
                {"scores", std::vector{0.5F}},
                {"texts", std::vector<std::string>{"a", "é b"}}},
               {{"F32", {5, 32}, values, gguf::Format::kF32},
                {"F16", {5, 32}, values, gguf::Format::kF16},
                {"Q8_0", {5, 32}, values, gguf::Format::kQ8},
                {"Q4_0", {5, 32}, values, gguf::Format::kQ4}}},
              file);
  file.Commit();
  EXPECT_EQ(ReadFile(ScratchPath("ours.gguf")), ReadFile(sample));
}

TEST(Gguf, RefusesAValueThatItsFormatCannotHold) {
  const auto encode = [](float value, gguf::Format format) {
    return gguf::Encode(Tensor::FromFloats({32}, std::vector(32, value)), format);
  };
  EXPECT_FAILS(encode(7e4, gguf::Format::kF16), "holds 70000, which is too large");
  EXPECT_FAILS(encode(6e5, gguf::Format::kQ4), "too large");
  EXPECT_FAILS(encode(NAN, gguf::Format::kF32), "not finite");
  EXPECT_EQ(encode(1e-40, gguf::Format::kQ8), std::string(34, '\0'));
}

TEST(Gguf, EachFamilyHasTheTensorsThatThePackageNames) {
  const Json all = Json::ParseFile(Reference("gguf/tensors.json"));
  const std::map<std::string, std::string> changes = {
      {"mistral", "{'sliding_window': 32}"},
      {"qwen2", "{'use_sliding_window': false, 'layer_types': null}"}};
  for (const auto& [name, tensors] : all.AsObject()) {
    const GgufReader file = Exported(Model(name, changes.contains(name) ? changes.at(name) : "{}"));
    EXPECT_EQ(file.tensors.size(), tensors.AsObject().size()) << name;
    for (const auto& [tensor, entry] : file.tensors) {
      EXPECT_EQ(absl::StrCat("[", absl::StrJoin(entry.extents, ", "), "] ",
                             Sha256::Of(entry.bytes).substr(0, 8)),
                tensors.String(tensor, "absent"))
          << name << " " << tensor;
    }
  }
}

TEST(Gguf, KeysGiveTheSizesAndThePositions) {
  ExpectKeys(Exported(Model("llama_yarn")), "llama.",
             "{'context_length': 32, 'block_count': 1, 'embedding_length': 8, "
             "'feed_forward_length': 6, 'attention.head_count': 4, 'attention.head_count_kv': 2, "
             "'attention.key_length': 8, 'rope.dimension_count': 8, 'rope.freq_base': 50.0, "
             "'rope.scaling.type': 'yarn', 'rope.scaling.factor': 2.0, "
             "'rope.scaling.original_context_length': 16, 'rope.scaling.attn_factor': null}");
  ExpectKeys(Exported(Model("gemma3_text")), "gemma3.",
             "{'attention.sliding_window': 4, 'attention.sliding_window_pattern': 2, "
             "'rope.freq_base': 50.0, 'rope.freq_base_swa': 7.0, 'rope.scaling.type': 'linear', "
             "'context_length': 64, 'final_logit_softcapping': 3.0}");
  // Over 16 positions, the four pairs make 2.5, 0.958, 0.36 and 0.14 turns.
  EXPECT_THAT(Exported(Model("llama_3")).Floats("rope_freqs.weight"),
              ElementsAre(1, FloatNear(1.5324, 1e-4), 2, 2));
  ExpectKeys(Exported(Model("ernie4_5")), "general.", "{'architecture': 'llama'}");
  ExpectKeys(Exported(Model("ernie4_5", "{'use_bias': false}")), "general.",
             "{'architecture': 'ernie4_5'}");
}

TEST(Gguf, AnAdapterIsMerged) {
  const std::string adapter = Reference("adapters/llama_all_linear");
  const std::string base = " --base_model_name_or_path=" + Reference("models/llama");
  Lockstep("export --format=hf --model_name_or_path=", adapter, base,
           " --output_dir=", ScratchPath("merged"));
  const auto bytes = [](const std::string& model, const std::string& flags) {
    Exported(model, "", flags);
    return ReadFile(ScratchPath("out/model.gguf"));
  };
  const std::string direct = bytes(adapter, base);
  EXPECT_TRUE(direct == bytes(ScratchPath("merged"), ""));
  EXPECT_FALSE(direct == bytes(Reference("models/llama"), ""));
}

TEST(Gguf, QuantizesTheMatricesThatHaveWholeBlocks) {
  using enum GgufReader::Type;
  const auto types = [](bool tied, const std::string& quantize) {
    const GgufReader file = Exported(WideModel(tied), "bytes", "--quantize=" + quantize);
    std::vector<int64_t> found = {file.keys["general.file_type"].AsInt()};
    for (const std::string name :
         {"token_embd", "blk.0.attn_q", "blk.0.ffn_down", "output_norm", "output"}) {
      if (file.tensors.contains(name + ".weight"))
        found.push_back(file.tensors.at(name + ".weight").type);
    }
    return found;
  };
  EXPECT_THAT(types(false, "q8_0"), ElementsAre(7, kQ8, kQ8, kF16, kF32, kQ8));
  EXPECT_THAT(types(false, "q4_0"), ElementsAre(2, kQ4, kQ4, kF16, kF32, kQ8));
  EXPECT_THAT(types(true, "Q4_0"), ElementsAre(2, kQ8, kQ4, kF16, kF32));
}

TEST(Gguf, RefusesAModelThatWouldRunDifferently) {
  const std::array<const char*, 3> cases[] = {
      {"bert_masked_lm", "{}", "for the built-in decoders, and this is a bert model"},
      {"t5", "{}", "this is a t5 model"},
      {"qwen3_classification", "{}", "has a classifier's head"},
      {"mistral", "{}", "has no \"sliding_window\", so it would answer otherwise after 4 tokens"},
      {"qwen2", "{}", "qwen2 has no \"sliding_window\""},
      {"gpt2_untied_sgd", "{}", "scale_attn_by_inverse_layer_idx"},
      {"gpt2", "{'scale_attn_weights': false}", "scale_attn_weights"},
      {"gpt2", "{'activation_function': 'gelu'}", "no activation but gelu_pytorch_tanh"},
      {"llama", "{'hidden_act': 'relu'}", "no activation but silu"},
      {"llama", "{'rope_scaling': {'rope_type': 'dynamic', 'factor': 2}}", "scaling 'dynamic'"},
      {"qwen3", "{'rope_scaling': {'rope_type': 'llama3', 'factor': 2}}", "scaling 'llama3'"},
      {"llama", "{'rope_scaling': {'rope_type': 'yarn', 'factor': 2, 'beta_fast': 8}}",
       "beta_fast"},
      {"gemma3_text", "{'layer_types': ['full_attention', 'sliding_attention']}", "layer_types"},
      {"gemma3_text", "{'rope_parameters': {'sliding_attention': {'rope_type': 'linear'}}}",
       "layers that have a window"}};
  for (const auto& [model, changes, message] : cases)
    EXPECT_FAILS(Lockstep(Command(Model(model, changes))), message);
  EXPECT_FALSE(IsFolder(ScratchPath("out")));
}

TEST(Gguf, NamesThePreTokenizer) {
  const std::array<const char*, 4> cases[] = {
      {"gpt2", "{}", "{}", "gpt-2"},
      {"llama3", "{}", "{}", "llama-bpe"},
      {"llama3", "{'ignore_merges': false}", "{}", "dbrx"},
      {"tekken", "{}", "{}", "tekken"},
      {"gpt2",
       "{'pre_tokenizer': {'type': 'Sequence', 'pretokenizers': [{'type': 'Digits', "
       "'individual_digits': true}, {'type': 'ByteLevel', 'add_prefix_space': false}]}}",
       "{}", "smollm"},
      // The class overrules the file, as it does in training.
      {"gpt2", "{}", "{'tokenizer_class': 'Qwen2Tokenizer'}", "qwen2"}};
  for (const auto& [tokenizer, changes, config, name] : cases) {
    const GgufReader file = Exported(WideModel(), Changed(tokenizer, changes, config));
    EXPECT_EQ(file.keys["tokenizer.ggml.pre"].AsString(), name);
    const Json stored = Json::ParseFile(ScratchPath("tokenizer/tokenizer.json"));
    const Json::Array& last = stored["model"]["merges"].AsArray().back().AsArray();
    EXPECT_EQ(file.keys["tokenizer.ggml.merges"].AsArray().back().AsString(),
              last[0].AsString() + " " + last[1].AsString());
    EXPECT_EQ(TypedToken(file, 0), "<|endoftext|> 3");
    EXPECT_EQ(TypedToken(file, 1), "! 1");
    EXPECT_EQ(TypedToken(file, 399), "[PAD399] 5");
  }
}

TEST(Gguf, AnOrdinaryTokenIsNotLeftToLookLikeAnEnd) {
  const std::string tokenizer = Changed("gpt2", "{'vocab': {'a': 0, '</s>': 1}, 'merges': []}");
  EXPECT_EQ(TypedToken(Exported(WideModel(), tokenizer), 1), "[PAD1] 5");
}

TEST(Gguf, PiecesHaveTypesAndScores) {
  const GgufReader file =
      Exported(WideModel(), Changed("llama2_legacy", "{}",
                                    "{'unk_token': '<unk>', 'added_tokens_decoder': "
                                    "{'376': {'content': '<think>', 'normalized': false}}}"));
  ExpectKeys(file, "tokenizer.ggml.",
             "{'model': 'llama', 'add_space_prefix': true, 'add_bos_token': true, "
             "'bos_token_id': 1, 'unknown_token_id': 0, 'merges': null}");
  EXPECT_THAT((std::array{TypedToken(file, 0), TypedToken(file, 1), TypedToken(file, 13),
                          TypedToken(file, 376)}),
              ElementsAre("<unk> 2", "<s> 3", "<0x0A> 6", "<think> 4"));
  const Json::Array& scores = file.keys["tokenizer.ggml.scores"].AsArray();
  EXPECT_EQ(scores.at(375).AsDouble(), scores.at(374).AsDouble() - 1);

  const GgufReader ernie = Exported(WideModel(), Reference("tokenizers/spiece_ernie"));
  ExpectKeys(ernie, "tokenizer.ggml.", "{'model': 'llama', 'add_space_prefix': false}");
  EXPECT_EQ(TypedToken(ernie, 4), "CAF 4");
  EXPECT_EQ(ernie.keys["tokenizer.ggml.scores"].AsArray().at(263).AsDouble(), -2);
}

TEST(Gguf, AddedTokensAsGemmaHasThem) {
  // A token with a marked space that the merges make is also added, and the last token has no row.
  std::string added = "'added_tokens_decoder': {'259': {'content': '▁t', 'normalized': false}";
  for (int id = 376; id <= 400; ++id) absl::StrAppend(&added, ", '", id, "': '<", id, ">'");
  const GgufReader file = Exported(
      WideModel(), Changed("llama2", "{}",
                           "{'tokenizer_class': 'GemmaTokenizer', 'bos_token': '<s>', "
                           "'eos_token': '</s>', 'mask_token': null, 'pad_token': '<400>', " +
                               added + "}}"));
  const Json::Array& tokens = file.keys["tokenizer.ggml.tokens"].AsArray();
  EXPECT_EQ(TypedToken(file, std::ranges::find(tokens, Json("▁t")) - tokens.begin()), "▁t 1");
  EXPECT_EQ(tokens.size(), 400);
  EXPECT_EQ(tokens.back().AsString(), "<399>");
  ExpectKeys(file, "tokenizer.ggml.", "{'add_space_prefix': false, 'padding_token_id': null}");
}

TEST(Gguf, AScoreIsThatOfTheMergeThatMakesTheToken) {
  const gguf::MergeScores scores(
      Parsed("{'merges': ['b c', 'a b', 'ab c', 'c d', 'a bc', 'b cd']}"));
  EXPECT_EQ(scores.Of("ab"), -1);
  EXPECT_EQ(scores.Of("abc"), -4);
  EXPECT_EQ(scores.Of("bcd"), std::nullopt);
}

TEST(Gguf, RefusesATokenizerThatWouldGiveOtherIds) {
  const std::array<const char*, 4> cases[] = {
      {"unigram", "{}", "{}", "the tokenizer's model is Unigram"},
      {"digits", "{}", "{}", "no \"add_prefix_space\""},
      {"gpt2", "{'normalizer': {'type': 'Lowercase'}}", "{}", "no normalizer like"},
      {"gpt2", "{'pre_tokenizer': {'type': 'Whitespace'}}", "{}", "no pre-tokenizer like"},
      {"gpt2",
       "{'pre_tokenizer': {'type': 'ByteLevel', 'add_prefix_space': false, 'use_regex': false}}",
       "{}", "no pre-tokenizer like"},
      {"gpt2", "{'ignore_merges': true}", "{}", "only with \"ignore_merges\": false"},
      {"gpt2", "{}", "{'mask_token': {'content': '<mask>', 'lstrip': true}}",
       "'<mask>' has \"lstrip\""},
      {"gpt2", "{}", "{'split_special_tokens': true}", "split_special_tokens"},
      {"llama2", "{'byte_fallback': false}", "{}", "byte_fallback"},
      {"llama2", "{'pre_tokenizer': {'type': 'Metaspace', 'replacement': '▁'}}", "{}", "Metaspace"},
      {"llama2", "{'merges': []}", "{}", "that the tokenizer's merges never join"},
      {"llama2_legacy", "{}", "{'added_tokens_decoder': {'376': {'content': '<a>'}}}",
       "is found after"}};
  for (const auto& [tokenizer, changes, config, message] : cases)
    EXPECT_FAILS(Lockstep(Command(WideModel(), Changed(tokenizer, changes, config))), message);
  EXPECT_FAILS(Lockstep(Command(Model("llama"), "bytes")), "has 256 tokens, and the model only 37");
  EXPECT_FAILS(Lockstep(Command(WideModel()), "--tokenizer_name="), "has no tokenizer");
}

TEST(Gguf, ConversationsBeginAndEndAsInTraining) {
  const auto with = [](const std::string& start) {
    const std::string source = start + "{% for m in messages %}{{ m.content }}<end>{% endfor %}";
    return Exported(WideModel(),
                    Changed("llama2", "{}",
                            "{'bos_token': '<s>', 'eos_token': '</s>', 'pad_token': '<unk>', "
                            "'extra_special_tokens': ['<end>']}"),
                    "--chat_template_path=" + Scratch("chat.jinja", source));
  };
  const GgufReader file = with("{{ bos_token }}");
  EXPECT_EQ(file.keys["tokenizer.chat_template"].AsString(), ReadFile(ScratchPath("chat.jinja")));
  ExpectKeys(file, "tokenizer.ggml.",
             "{'add_bos_token': true, 'add_space_prefix': false, 'eos_token_id': 2, "
             "'eot_token_id': 376, 'eom_token_id': 399, 'eos_token_ids': [2, 376, 399]}");
  testing::internal::CaptureStderr();
  ExpectKeys(with(""), "tokenizer.ggml.", "{'add_bos_token': false, 'add_space_prefix': true}");
  EXPECT_THAT(testing::internal::GetCapturedStderr(), HasSubstr("no conversation with <s>"));
  EXPECT_THAT(with("{{ pad_token }}").keys["tokenizer.chat_template"].AsString(),
              testing::StartsWith("{% set pad_token = \"<unk>\" %}\n{{ pad_token }}"));

  const auto ending = [](std::string_view ids) {
    const std::string model = ChangedModel(WideModel(), {{"eos_token_id", Json::Parse(ids)}});
    RemoveAll(model + "/generation_config.json");
    return Lockstep(Command(model, "bytes"));
  };
  RemoveAll(ScratchPath("out"));
  EXPECT_FAILS(ending("null"), "the model has no end token");
  EXPECT_FAILS(ending("[1, 2, 3, 4]"), "takes three end tokens, and the model has 4");
}

TEST(Gguf, ReplacesOnlyAnUneditedExportAndOnlyIfAskedTo) {
  const std::string model = Model("llama");
  const std::string command = Command(model);
  const std::string path = Scratch("out/model.gguf", "mine");
  EXPECT_FAILS(Lockstep(command, "--overwrite_output_dir"),
               "does not know it as an unedited export");
  EXPECT_EQ(ReadFile(path), "mine");
  EXPECT_FAILS(Lockstep(command, "--output_file=", model, "/model.safetensors"),
               "which this run starts from");
  EXPECT_FAILS(Lockstep(command, "--output_file=", model), "is a folder");
  Scratch("out/model.gguf", "");
  Lockstep(command);
  const std::string first = ReadFile(path);
  EXPECT_FAILS(Lockstep(command), "already holds a model");
  EXPECT_FAILS(Lockstep("predict --prompt=a --model_name_or_path=", model, " --output_file=", path),
               "would be replaced");

  // The last tensor fails, after all others are written.
  const std::string broken = Model("qwen3");
  std::string weights = ReadFile(broken + "/model.safetensors");
  weights.replace(weights.size() - 4, 4, "\xff\xff\xff\xff");
  WriteFile(broken + "/model.safetensors", weights);
  EXPECT_FAILS(Lockstep(Command(broken), "--overwrite_output_dir"),
               "the weight 'output_norm.weight'");
  EXPECT_TRUE(ReadFile(path) == first);
  EXPECT_THAT(ListFolder(ScratchPath("out")), ElementsAre("model.gguf"));
}

TEST(Gguf, AFlagOfTheOtherFormatIsRefused) {
  const std::string command = Command(Model("llama"));
  EXPECT_FAILS(Lockstep(command, "--dtype=float32"), "--dtype has no effect with --format=gguf");
  EXPECT_FAILS(Lockstep(command, "--output_dir=x"), "--output_dir has no effect");
  EXPECT_FAILS(Lockstep(command, "--output_file="), "needs --output_file");
  EXPECT_FAILS(Lockstep(command, "--format=hf --quantize=f16"), "--quantize has no effect without");
  EXPECT_FAILS(Lockstep(command, "--format=text"), "is for `inspect`");
  EXPECT_FAILS(Lockstep("inspect x --format=gguf"), "is for `export`");
}

}  // namespace
}  // namespace lockstep
