// The families that grew from Llama: their defaults, their refusals, and the classes that they
// force on a tokenizer. reference_test.cc and folder_keys_test.cc compare their results with
// Transformers.
#include "models/hf/source.h"
#include "tests/support/run.h"

namespace lockstep {
namespace {

models::ModelSource SourceWith(const Json& config) {
  return {Scratch("config.json", config.ToString()), /*weights=*/false};
}

TEST(Families, HaveTransformersDefaults) {
  for (const Json& expected : JsonLines(Reference("keys/defaults.jsonl"))) {
    const Json& all = expected["config"];
    SCOPED_TRACE(all["model_type"].AsString());
    models::ModelSource source = SourceWith(Json::Object{{"model_type", all["model_type"]}});
    for (const auto& [key, value] : source.config().AsObject()) {
      // Transformers drops a window that is not in use.
      if (key == "sliding_window" && all["use_sliding_window"] == Json(false)) continue;
      EXPECT_EQ(value, (key == "rope_theta" ? all["rope_parameters"] : all)[key]) << key;
    }
    EXPECT_EQ(source.limits().positions, all["max_position_embeddings"].AsInt());
    const models::LoadedModel loaded = source.Build(models::Head::kCausalLm, source.config(), 0);
    int64_t parameters = 0;
    for (const Tensor& weight : loaded.model->Parameters())
      parameters += NumElements(weight.shape()).value();
    EXPECT_EQ(parameters, expected["parameters"].AsInt());
  }
}

TEST(Families, RefuseWhatTheyCannotHonour) {
  const std::pair<const char*, const char*> cases[] = {
      {R"("gemma3")", "Lockstep has its text model, gemma3_text"},
      {R"("mistral", "sliding_window": 0)", "\"sliding_window\" must be from 1"},
      {R"("mistral", "layer_types": ["full_attention"])", "one type for each of the 32"},
      {R"("mistral", "num_hidden_layers": 1, "layer_types": ["chunked_attention"])",
       R"("layer_types": "chunked_attention" is not supported)"},
      {R"("qwen3", "num_hidden_layers": 1, "layer_types": ["sliding_attention"])",
       "\"sliding_window\" is null or not in use"},
      {R"("gemma3_text", "sliding_window": null)", "\"sliding_window\" is null or not in use"},
      {R"("gemma3_text", "sliding_window_pattern": 0)", "\"sliding_window_pattern\" must be"},
      {R"("gemma3_text", "query_pre_attn_scalar": 0)", "\"query_pre_attn_scalar\" must be"},
      {R"("gemma3_text", "final_logit_softcapping": 0)", "\"final_logit_softcapping\" must be"},
      {R"("gemma3_text", "rope_parameters": {"rope_theta": 7})", "its settings under"},
      {R"("gemma3_text", "rope_scaling": {"type": "linear", "factor": 8})", "under \"rope_type\""}};
  for (const auto& [keys, message] : cases)
    EXPECT_FAILS(SourceWith(Json::Parse(absl::StrCat(R"({"model_type": )", keys, "}"))), message);
}

TEST(Families, AnotherModelsTokenizerKeepsItsIdsOnceItIsSaved) {
  const std::string text = "e\xcc\x81 in 2026</s>the end<|endoftext|>";
  const auto named = [](const std::string& name, const std::string& type) {
    Scratch(name + "/tokenizer.json",
            ReadFile(Reference("tokenizers/" + name + "/tokenizer.json")));
    Scratch(name + "/tokenizer_config.json",
            Json(Json::Object{{"tokenizer_class", type}}).ToString());
    return ScratchPath(name);
  };
  for (const char* type : {"qwen2", "qwen3", "mistral", "gemma3_text", "ernie4_5"}) {
    models::ModelSource source = SourceWith(Json::Object{{"model_type", type}});
    for (const std::string& name : {std::string("bytes"), named("gpt2", "GPT2Tokenizer"),
                                    named("llama2_legacy", "LlamaTokenizer")}) {
      const Tokenizer used = source.LoadTokenizer(name).value();
      Tokenizer::Files saved = used.files();
      saved["config.json"] = source.config().ToString();
      const Tokenizer reloaded = Tokenizer::FromFiles(saved);
      EXPECT_EQ(reloaded.Encode(text), used.Encode(text)) << type << " with " << name;
      if (type == std::string("qwen2") && name == "bytes") {
        EXPECT_THAT(reloaded.notes(), testing::ElementsAre(testing::HasSubstr("give other ids")));
      }
    }
  }
}

}  // namespace
}  // namespace lockstep
